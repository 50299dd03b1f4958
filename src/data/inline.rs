//! An item's `hide` object: its text, and its files.

use base64::Engine as _;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde_json::value::RawValue;

use super::file::{FileRef, MOST_FILES, NewFile};
use super::item::{Fields, Invalid, check_hide};
use super::limits::Limits;
use super::media;

const SHAPE: &str = r#"an object such as {"text": "…"} or {"files": […]}"#;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Text, files or both.
#[derive(Default, schemars::JsonSchema)]
#[schemars(rename = "Hide")]
pub struct Inline {
    pub text: Option<String>,
    #[schemars(with = "Option<Vec<FileEntry>>")]
    pub files: Vec<FileRef>,
    /// Those of `files` that came with their bytes.
    #[schemars(skip)]
    pub new_files: Vec<NewFile>,
}

/// A file has either `base64` or `hide_id`.
#[derive(schemars::JsonSchema)]
struct FileEntry {
    name: Option<String>,
    media_type: Option<String>,
    base64: Option<String>,
    hide_id: Option<String>,
}

impl Inline {
    pub(super) fn read(item: &Fields, limits: &Limits) -> Result<Self, Invalid> {
        let Some(raw) = item.get("hide", SHAPE)? else { return Ok(Self::default()) };
        let misshapen = || Invalid::malformed(format!("`hide` must be {SHAPE}"));
        let hide = Fields::within(raw, limits).ok_or_else(misshapen)?;
        let text = hide.get("text", "a string").map_err(|fault| fault.within("`hide`"))?;
        let entries = hide.get::<Vec<&RawValue>>("files", "a list");
        let entries = entries.map_err(|fault| fault.within("`hide`"))?.unwrap_or_default();
        let mut inline = Self { text, ..Self::default() };
        match &inline.text {
            Some(text) => check_hide(text.len(), limits)?,
            None if entries.is_empty() => return Err(misshapen()),
            None => {}
        }
        if entries.len() > MOST_FILES {
            let detail = format!("`hide` has {} files, of at most {MOST_FILES}", entries.len());
            return Err(Invalid { too_large: true, detail, id: None });
        }
        for (position, raw) in entries.into_iter().enumerate() {
            let added = FileEntry::read(raw, limits).and_then(|entry| inline.add(entry, limits));
            added.map_err(|fault| fault.within(&format!("`hide.files[{position}]`")))?;
        }
        Ok(inline)
    }

    fn add(&mut self, entry: FileEntry, limits: &Limits) -> Result<(), Invalid> {
        let FileEntry { name, media_type, base64, hide_id } = entry;
        let name = name.unwrap_or_else(|| format!("file-{}", self.files.len() + 1));
        match (base64, hide_id) {
            (Some(base64), None) => {
                let bytes = decode_base64(base64)
                    .ok_or_else(|| Invalid::malformed("`base64` is not base64"))?;
                check_hide(bytes.len(), limits)?;
                let new = NewFile::new(name, media_type.as_deref(), bytes);
                self.files.push(new.file.clone());
                self.new_files.push(new);
            }
            (None, Some(hide_id)) => {
                let media_type = media_type.as_deref().and_then(media::stated);
                self.files.push(FileRef { name, hide_id, media_type, ..FileRef::default() });
            }
            _ => return Err(Invalid::malformed("a file needs either `base64` or `hide_id`")),
        }
        Ok(())
    }
}

impl FileEntry {
    fn read(raw: &RawValue, limits: &Limits) -> Result<Self, Invalid> {
        let misshapen = || Invalid::malformed("a file must be an object");
        let fields = Fields::within(raw, limits).ok_or_else(misshapen)?;
        Ok(Self {
            name: fields.id("name")?,
            media_type: fields.get("media_type", "a string")?,
            base64: fields.get("base64", "a string")?,
            hide_id: fields.id("hide_id")?,
        })
    }
}

/// Many encoders break their lines, and some leave the padding out.
pub fn decode_base64(text: String) -> Option<Vec<u8>> {
    let mut letters = text.into_bytes();
    BASE64.decode(&letters).ok().or_else(|| {
        letters.retain(|letter| !letter.is_ascii_whitespace());
        BASE64.decode(&letters).ok()
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::data::item::{self, Fallbacks, Parsed};

    fn parsed(item: &Value) -> Result<Parsed, Invalid> {
        item::parse(item.to_string().as_bytes(), Fallbacks::default(), &Limits::default())
    }

    #[test]
    fn a_file_becomes_a_reference_and_text_is_optional() {
        let files = json!([
            {"name": "a.pdf", "base64": "JVBE\r\nRi0", "media_type": "Application/PDF"},
            {"hide_id": "h", "base64": null},
        ]);

        let Parsed { item, inline_hide, inline_files } =
            parsed(&json!({"hide": {"files": files}})).unwrap();

        assert_eq!((item.hide_id, inline_hide), (None, None));
        assert_eq!(inline_files, [NewFile::new("a.pdf", Some(media::PDF), b"%PDF-".to_vec())]);
        let by_id = FileRef { name: "file-2".into(), ..FileRef::of_hide("h") };
        assert_eq!(item.files, [inline_files[0].file.clone(), by_id]);
    }

    #[test]
    fn a_stored_text_goes_with_the_files() {
        let item = json!({"hide_id": "t", "hide": {"files": [{"hide_id": "h"}]}});
        assert_eq!(parsed(&item).unwrap().item.hide_id.as_deref(), Some("t"));
    }

    #[test]
    fn a_bad_file_is_named_by_its_place_and_never_quoted() {
        let good = json!({"hide_id": "h"});
        for (files, cause) in [
            (json!("private"), "in `hide`, `files` must be a list"),
            (json!([]), "`hide` must be"),
            (json!([good, "private"]), "in `hide.files[1]`, a file must be an object"),
            (json!([{"data": "private"}]), "either `base64` or `hide_id`"),
            (json!([{"base64": "AA", "hide_id": "private"}]), "either `base64` or `hide_id`"),
            (json!([{"base64": "private!"}]), "`base64` is not base64"),
            (json!([{"hide_id": "h", "name": "private".repeat(40)}]), "limits.id_bytes"),
            (json!(vec![good.clone(); MOST_FILES + 1]), "1001 files"),
        ] {
            let detail = parsed(&json!({"hide": {"files": files}})).unwrap_err().detail;
            assert!(detail.contains(cause) && !detail.contains("private"), "{detail}");
        }
    }

    #[test]
    fn every_file_is_part_of_the_fingerprint() {
        let print = |files: Value| {
            let item = json!({"id": 1, "hide": {"text": "a", "files": files}});
            parsed(&item).unwrap().item.fingerprint()
        };
        let prints = [
            print(json!([])),
            print(json!([{"name": "a", "base64": "AA"}])),
            print(json!([{"name": "a", "base64": "AQ"}])),
            print(json!([{"name": "b", "base64": "AA"}])),
        ];
        assert_eq!(std::collections::BTreeSet::from(prints).len(), 4);
    }
}
