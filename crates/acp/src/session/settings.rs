//! The editor's controls for a session: its modes, its configuration options and its slash commands.

use agent_client_protocol::Error;
use agent_client_protocol::v1::schema::{
    self as acp, SessionConfigOption, SessionConfigOptionCategory as Category, SessionConfigSelectOption,
    SessionUpdate,
};
use threadkeep_client::commands::{self, Listed};
use threadkeep_client::text::one_line;
use threadkeep_protocol::{ModelListParams, ThreadSettingsUpdateParams};

use super::{Done, Session};
use crate::{from_daemon, invalid};

const MODE: &str = "mode";
const PLANNING: &str = "collaboration_mode";
const MODEL: &str = "model";
const EFFORT: &str = "reasoning_effort";

impl Session {
    pub fn modes(&self) -> acp::SessionModeState {
        self.modes.state()
    }

    /// An editor that has these hides its control for modes, so the mode is one of them.
    pub fn options(&self) -> Vec<SessionConfigOption> {
        let choice =
            |value: &str, name: &str| SessionConfigSelectOption::new(value.to_owned(), one_line(name, 80));
        let modes = self.modes();
        let mode =
            |mode: &acp::SessionMode| choice(&mode.id.0, &mode.name).description(mode.description.clone());
        let presets: Vec<_> = modes.available_modes.iter().map(mode).collect();
        let ways = vec![
            choice("default", "Act").description("Edits files and runs commands"),
            choice("plan", "Plan").description("Changes nothing, and proposes a plan"),
        ];
        let mut models: Vec<_> =
            self.models.iter().map(|model| choice(&model.model, &model.display_name)).collect();
        let current = self.models.iter().find(|model| model.model == self.state.model);
        if current.is_none() {
            models.insert(0, choice(&self.state.model, &self.state.model));
        }
        let way = if self.state.is_planning { "plan" } else { "default" };
        let mut options = vec![
            SessionConfigOption::select(MODE, "Permissions", modes.current_mode_id.to_string(), presets)
                .category(Category::Mode),
            SessionConfigOption::select(PLANNING, "Plan mode", way, ways),
            SessionConfigOption::select(MODEL, "Model", self.state.model.clone(), models)
                .category(Category::Model),
        ];
        if let Some(model) = current.filter(|model| !model.supported_reasoning_efforts.is_empty()) {
            let effort = self.state.effort.as_ref().unwrap_or(&model.default_reasoning_effort).as_str();
            let mut efforts = Vec::new();
            for offered in &model.supported_reasoning_efforts {
                let value = offered.reasoning_effort.as_str();
                efforts.push(choice(value, value).description(offered.description.clone()));
            }
            if !efforts.iter().any(|offered| *offered.value.0 == *effort) {
                efforts.insert(0, choice(effort, effort));
            }
            let option = SessionConfigOption::select(EFFORT, "Effort", effort.to_owned(), efforts);
            options.push(option.category(Category::ThoughtLevel));
        }
        options
    }

    pub(super) async fn set_mode(&mut self, id: &str) -> Result<(), Error> {
        self.set_option(MODE, id).await
    }

    /// Returns once the session has heard of the change, so that its options are current.
    pub(super) async fn set_option(&mut self, id: &str, value: &str) -> Result<(), Error> {
        let client = self.client().await?;
        let mut params = ThreadSettingsUpdateParams { thread_id: self.state.id(), ..Default::default() };
        match (id, value) {
            (MODE, _) => {
                let mode = self.modes.find(value)?;
                params.sandbox_policy = Some(mode.sandbox.clone());
                params.approval_policy = Some(mode.approval);
            }
            (PLANNING, "plan" | "default") => {
                params.collaboration_mode = Some(self.state.planning(value == "plan"))
            }
            (PLANNING, _) => return Err(invalid(format!("`{PLANNING}` is `default` or `plan`"))),
            (MODEL, _) => params.model = Some(value.to_owned()),
            (EFFORT, _) => params.effort = Some(value.into()),
            _ => return Err(invalid(format!("the options are {MODE}, {PLANNING}, {MODEL} and {EFFORT}"))),
        }
        client.call(params).await.map_err(from_daemon)?;
        self.await_settings().await;
        Ok(())
    }

    pub(super) fn show_settings(&mut self) {
        if let Some(mode) = self.modes.follow(self.state.sandbox.clone(), self.state.approval_policy) {
            self.update(SessionUpdate::CurrentModeUpdate(acp::CurrentModeUpdate::new(mode)));
        }
        self.update(SessionUpdate::ConfigOptionUpdate(acp::ConfigOptionUpdate::new(self.options())));
    }

    pub(super) fn fetch_models(&mut self) {
        let Some((client, _)) = &self.daemon else { return };
        let (client, model_provider) = (client.clone(), Some(self.state.model_provider.clone()));
        self.tasks.spawn(async move {
            let listed = client.call(ModelListParams { model_provider, ..Default::default() }).await;
            Done::Models(listed.map(|page| page.data).unwrap_or_default())
        });
    }

    pub(super) fn fetch_commands(&mut self) {
        let Some((client, _)) = &self.daemon else { return };
        let (client, state) = (client.clone(), self.state.clone());
        self.tasks.spawn(async move {
            let mut all = commands::built_in();
            let (skills, prompts) =
                tokio::join!(commands::skills(&client, &state), commands::prompts(&client, &state));
            for command in skills.into_iter().chain(prompts).flatten() {
                if !all.iter().any(|known| known.name == command.name) {
                    all.push(command);
                }
            }
            Done::Commands(all)
        });
    }

    pub(super) fn show_commands(&mut self, commands: Vec<Listed>) {
        // Editors refuse to send a command that they have not been told of.
        let skip =
            Listed { name: "skip".into(), hint: String::new(), help: "Leave a question unanswered".into() };
        let available = |Listed { name, hint, help }| {
            let input = acp::AvailableCommandInput::Unstructured(acp::UnstructuredCommandInput::new(
                one_line(&hint, 80),
            ));
            acp::AvailableCommand::new(one_line(&name, 200), one_line(&help, 160))
                .input((!hint.is_empty()).then_some(input))
        };
        let commands = commands.into_iter().chain([skip]).map(available).collect();
        self.update(SessionUpdate::AvailableCommandsUpdate(acp::AvailableCommandsUpdate::new(commands)));
    }
}
