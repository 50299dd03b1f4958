//! What a file's name says that it defines.

#[derive(Clone, Copy)]
pub enum FileKind {
    Agent,
    Lifecycle,
    Curing,
    Skill,
    Toolset,
    Commands,
    McpServers,
}

impl FileKind {
    pub fn of(name: &str) -> Option<Self> {
        if name.ends_with(".agent.md") {
            return Some(Self::Agent);
        }
        let stem = name.strip_suffix(".yaml").or(name.strip_suffix(".yml"))?;
        match stem.rsplit_once('.').map(|(_, kind)| kind) {
            Some("lifecycle") => Some(Self::Lifecycle),
            Some("curing") => Some(Self::Curing),
            Some("skill") => Some(Self::Skill),
            Some("toolset") => Some(Self::Toolset),
            Some("commands") => Some(Self::Commands),
            None if stem == "mcp-servers" => Some(Self::McpServers),
            _ => None,
        }
    }
}

/// Whether a file of this name would be loaded.
pub fn is_definition(name: &str) -> bool {
    name == "currier.yaml" || FileKind::of(name).is_some()
}

/// Whether the file holds cases for `currier test`.
pub fn is_case_file(path: &std::path::Path) -> bool {
    [".test.yaml", ".test.yml"].iter().any(|ending| path.to_string_lossy().ends_with(ending))
}
