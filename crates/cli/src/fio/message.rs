//! The one place that knows the words of fio's and the engine's lines.

/// The name of the jobs of a plan's background stream.
pub const BACKGROUND: &str = "background";

/// What a line of text from fio means. A fio server puts its host's name before each.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// The engine's `report_file` record, as JSON.
    Record(String),
    EngineError(String),
    Listening,
    Connected,
    BackgroundConnected,
    /// fio is starting its jobs.
    Starting,
    /// fio's `exec` engine is starting its program.
    ProgramStarted,
    /// A fio server names its release.
    ServerRelease(String),
    /// A job's `description`, in fio's normal format.
    Description(String),
    Fio(Fault, String),
}

/// What fio itself complains of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Unreachable,
    EngineNotLoadable,
    /// The plugin is older than that option.
    NoTokenOption,
    Other,
}

impl Message {
    /// None for a line that nothing acts on.
    pub fn parse(line: &str) -> Option<Self> {
        let line = line.trim_end();
        let engine_error = line
            .split_once(": error: ")
            .filter(|(who, _)| who.contains("fiorpma"));
        Some(
            if let Some((_, json)) = line.split_once("fiorpma-report: ") {
                Self::Record(json.trim().into())
            } else if let Some((_, text)) = line.split_once("Description  : [") {
                Self::Description(text.trim_end_matches(']').trim().into())
            } else if line.contains("Bad option <token=") {
                Self::Fio(Fault::NoTokenOption, "its plugin has no token".into())
            } else if let Some((_, why)) = engine_error {
                Self::EngineError(why.into())
            } else if line.contains(": listening on ") {
                Self::Listening
            } else if line.contains(": connected to ") {
                match line.contains(&format!("fiorpma: {BACKGROUND}")) {
                    true => Self::BackgroundConnected,
                    false => Self::Connected,
                }
            } else if line.contains(" : Running /") {
                Self::ProgramStarted
            } else if line.contains("Starting ") {
                Self::Starting
            } else if line.starts_with("hostname=") {
                Self::ServerRelease(
                    line.split(", ")
                        .find_map(|it| it.strip_prefix("fio="))?
                        .into(),
                )
            } else if line.starts_with("client: host=") && line.ends_with("disconnected") {
                Self::Fio(Fault::Other, "its fio server hung up".into())
            } else {
                let text = &line[line.find("fio: ")?..];
                Self::Fio(Fault::parse(text)?, text.into())
            },
        )
    }
}

/// Whether this error of the engine's says that another server has the port.
pub fn is_port_in_use(engine_error: &str) -> bool {
    engine_error.starts_with("port=") && engine_error.contains(" is in use ")
}

/// Whether it says that this release of librpma cannot work with the card.
pub fn is_beyond_librpma(engine_error: &str) -> bool {
    engine_error.contains("librpma cannot drive this device")
}

impl Fault {
    fn parse(text: &str) -> Option<Self> {
        if text.contains("fio: connect") || text.contains("fio: failed to resolve") {
            Some(Self::Unreachable)
        } else if text.contains("not loadable") {
            Some(Self::EngineNotLoadable)
        } else {
            // The command sent that signal itself, so it explains nothing.
            (!text.contains("terminating on signal")).then_some(Self::Other)
        }
    }
}
