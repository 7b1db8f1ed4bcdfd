//! What the agent has to work with: models and skills.

use std::path::PathBuf;

use crate::ReasoningEffort;

words! {
    /// A kind of input that a model takes.
    #[serde(rename_all = "camelCase")]
    pub enum InputModality {
        Text,
        Image,
    }

    /// Whether a skill is the user's own or comes with the repository.
    #[derive(Default)]
    #[serde(rename_all = "camelCase")]
    pub enum SkillScope {
        #[default]
        User,
        Repo,
    }
}

objects! {
    /// Asks for the models of a provider, by default the one that a new thread would use.
    #[derive(Default)]
    pub struct ModelListParams {
        pub cursor: Option<String>,
        pub limit: Option<u32>,
        pub model_provider: Option<String>,
    }

    /// A page of models, of which the first is the default.
    #[derive(Default)]
    pub struct ModelListResponse {
        pub data: Vec<Model>,
        pub next_cursor: Option<String>,
    }

    /// A model that a thread can use.
    pub struct Model {
        pub id: String,
        pub model: String,
        pub display_name: String,
        pub description: String,
        pub hidden: bool,
        pub is_default: bool,
        pub default_reasoning_effort: ReasoningEffort,
        pub supported_reasoning_efforts: Vec<ReasoningEffortOption>,
        pub input_modalities: Vec<InputModality>,
    }

    /// An effort that a model accepts.
    pub struct ReasoningEffortOption {
        pub reasoning_effort: ReasoningEffort,
        pub description: String,
    }

    /// Asks for the skills that apply in some folders.
    #[derive(Default)]
    pub struct SkillsListParams {
        /// The connection's directory unless given.
        pub cwds: Option<Vec<PathBuf>>,
    }

    /// The skills of each folder that was asked about.
    #[derive(Default)]
    pub struct SkillsListResponse {
        pub data: Vec<SkillsListEntry>,
    }

    /// The skills that apply in one folder.
    #[derive(Default)]
    pub struct SkillsListEntry {
        pub cwd: PathBuf,
        pub skills: Vec<SkillMetadata>,
        /// The skills that were skipped.
        pub errors: Vec<SkillErrorInfo>,
    }

    /// A skill, without its instructions.
    #[derive(Default)]
    pub struct SkillMetadata {
        pub name: String,
        pub description: String,
        pub path: PathBuf,
        pub scope: SkillScope,
        pub enabled: bool,
    }

    /// Turns a skill on or off, by its name or by its path.
    #[derive(Default)]
    pub struct SkillsConfigWriteParams {
        pub name: Option<String>,
        pub path: Option<PathBuf>,
        pub enabled: bool,
    }

    /// Whether the skill is on, now that every layer has had its say.
    #[derive(Default)]
    pub struct SkillsConfigWriteResponse {
        pub effective_enabled: bool,
    }

    /// Replaces the folders that this connection adds to the search for skills.
    #[derive(Default)]
    pub struct SkillsExtraRootsSetParams {
        pub extra_roots: Vec<PathBuf>,
    }

    /// A list of skills is out of date.
    #[derive(Default)]
    pub struct SkillsChangedNotification {}

    /// Why a skill was skipped.
    #[derive(Default)]
    pub struct SkillErrorInfo {
        pub path: PathBuf,
        pub message: String,
    }
}
