//! JSON Schemas of the files that people write, made from the types that read them.

use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator};
use serde_json::Value;

use super::cases::SuiteKeys;
use super::definitions::agent_keys::AgentKeys;
use super::definitions::curing::CuringFile;
use super::definitions::mcp::McpFile;
use super::definitions::skills::{SkillFile, ToolsetFile};
use super::definitions::stand_in::CommandsFile;
use super::load::SettingsFile;

type Describe = fn(SchemaGenerator) -> Schema;

pub const FILE_KINDS: [(&str, Describe); 9] = [
    ("settings", SchemaGenerator::into_root_schema_for::<SettingsFile>),
    ("agent", SchemaGenerator::into_root_schema_for::<AgentKeys>),
    ("lifecycle", SchemaGenerator::into_root_schema_for::<AgentKeys>),
    ("curing", SchemaGenerator::into_root_schema_for::<CuringFile>),
    ("skill", SchemaGenerator::into_root_schema_for::<SkillFile>),
    ("toolset", SchemaGenerator::into_root_schema_for::<ToolsetFile>),
    ("mcp-servers", SchemaGenerator::into_root_schema_for::<McpFile>),
    ("commands", SchemaGenerator::into_root_schema_for::<CommandsFile>),
    ("test", SchemaGenerator::into_root_schema_for::<SuiteKeys>),
];

pub fn file_schema(kind: &str) -> Option<Value> {
    let (_, describe) = FILE_KINDS.into_iter().find(|(name, _)| *name == kind)?;
    Some(describe(SchemaSettings::draft07().into_generator()).to_value())
}
