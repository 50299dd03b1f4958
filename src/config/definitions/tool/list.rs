//! `mcp: {server, tools}`: one entry of a skill that stands for several tools.

use super::{McpKeys, ToolKeys};
use crate::config::definitions::stand_in::StandIns;
use crate::config::plan::McpTool;
use crate::config::syntax::{At, Problem};

impl ToolKeys {
    /// The entries that this one is short for, if it has a list. A pattern stays one entry until a
    /// run asks the server, unless commands stand in for that.
    pub fn spell_out(&self, stand_ins: &StandIns) -> Result<Option<Vec<Self>>, Problem> {
        let Some((mcp, list)) = self.mcp.as_ref().and_then(|mcp| Some((mcp, mcp.tools.as_ref()?)))
        else {
            return Ok(None);
        };
        self.check_beside_list(mcp, list)?;
        let mut entries = Vec::new();
        for written in &list.value {
            let pattern = McpTool { server: mcp.server.value.clone(), tool: written.value.clone() };
            let tools = match stand_ins.commands_of(&mcp.server) {
                Some(names) if McpTool::is_pattern(written) => {
                    names.filter(|name| pattern.matches(name)).cloned().collect()
                }
                _ => vec![written.value.clone()],
            };
            if tools.is_empty() || written.is_empty() {
                let message = format!("`{}` matches no tool of `{}`", pattern.tool, pattern.server);
                return Err(written.place.problem_with("tools", message));
            }
            let at = |value| At { value, place: written.place.clone() };
            entries.extend(tools.into_iter().map(|tool| self.entry_for(&mcp.server, at(tool))));
        }
        Ok(Some(entries))
    }

    fn check_beside_list(&self, mcp: &McpKeys, list: &At<Vec<At<String>>>) -> Result<(), Problem> {
        let keys_of_one_tool = [
            ("name", !self.name.is_empty()),
            ("description", self.description.is_some()),
            ("parameters", self.parameters.is_some()),
            ("output_file", self.output_file.is_some()),
            ("http", self.http.is_some()),
            ("command", self.command.is_some()),
            ("sleep", self.sleep.is_some()),
            ("agent", self.agent.is_some()),
            ("callback", self.callback.is_some()),
            ("tool", mcp.tool.is_some()),
        ];
        let message = match keys_of_one_tool.iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => format!("names several tools, so it cannot stand with `{key}`"),
            None if list.is_empty() => "must name at least one tool".to_owned(),
            None => return Ok(()),
        };
        Err(list.place.problem_with("tools", message))
    }

    fn entry_for(&self, server: &At<String>, tool: At<String>) -> Self {
        let is_pattern = McpTool::is_pattern(&tool);
        let name = if is_pattern {
            format!("{}/{}", server.value, tool.value)
        } else {
            McpTool::name_for_model(&tool)
        };
        Self {
            name: At { value: name, place: tool.place.clone() },
            is_pattern,
            description: None,
            parameters: None,
            approval: self.approval.clone(),
            output_file: None,
            http: None,
            command: None,
            sleep: None,
            agent: None,
            callback: None,
            mcp: Some(McpKeys { server: server.clone(), tool: Some(tool), tools: None }),
            ..*self
        }
    }
}
