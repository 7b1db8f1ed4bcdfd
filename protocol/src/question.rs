//! Plan mode, and the questions that the model asks the user.

use std::collections::BTreeMap;

use crate::{ModeKind, ReasoningEffort};

objects! {
    /// Asks which collaboration modes there are.
    #[derive(Default)]
    pub struct CollaborationModeListParams {}

    /// The modes that `turn/start` takes.
    #[derive(Default)]
    pub struct CollaborationModeListResponse {
        pub data: Vec<CollaborationModeMask>,
    }

    /// A mode, with the settings that it suggests. Null leaves the thread's own.
    #[derive(Default)]
    pub struct CollaborationModeMask {
        pub name: String,
        pub mode: Option<ModeKind>,
        pub model: Option<String>,
        #[serde(rename = "reasoning_effort")]
        pub reasoning_effort: Option<ReasoningEffort>,
    }

    /// What the model proposes to do, in plan mode.
    #[derive(Default)]
    pub struct PlanItem {
        pub id: String,
        /// Markdown.
        pub text: String,
    }

    /// More text of a proposed plan.
    #[derive(Default)]
    pub struct PlanDeltaNotification {
        pub thread_id: String,
        pub turn_id: String,
        pub item_id: String,
        pub delta: String,
    }

    /// The model asks the user, and its turn waits for the answer.
    #[derive(Default)]
    pub struct ToolRequestUserInputParams {
        pub thread_id: String,
        pub turn_id: String,
        /// Names the call, which has no item.
        pub item_id: String,
        /// If false, a client may answer with nothing once its user has not responded for a while.
        pub is_blocking: bool,
        pub questions: Vec<ToolRequestUserInputQuestion>,
    }

    /// One question of the model's.
    #[derive(Default)]
    pub struct ToolRequestUserInputQuestion {
        pub id: String,
        /// A word or two that name the subject.
        pub header: String,
        pub question: String,
        /// The user may answer in words of their own.
        pub is_other: bool,
        pub is_secret: bool,
        pub options: Option<Vec<ToolRequestUserInputOption>>,
    }

    /// An answer that the model suggests.
    #[derive(Default)]
    pub struct ToolRequestUserInputOption {
        pub label: String,
        pub description: String,
    }

    /// The user's answers, by the ids of their questions.
    #[derive(Default)]
    pub struct ToolRequestUserInputResponse {
        pub answers: BTreeMap<String, ToolRequestUserInputAnswer>,
    }

    /// The labels that the user chose, or their own words.
    #[derive(Default)]
    pub struct ToolRequestUserInputAnswer {
        pub answers: Vec<String>,
    }
}
