//! Images and PDFs in a request, whatever its protocol.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::{Verdict, list, refuse_if, string};

/// A model of this name is like one that llama.cpp serves without a projector.
const BLIND: &str = "blind";

const SIGNATURES: [(&str, &[u8]); 3] =
    [("image/png", b"\x89PNG"), ("image/jpeg", b"\xff\xd8\xff"), ("application/pdf", b"%PDF-")];

/// The type of each part that is a file, the file's media type, and its base64.
fn parts(value: &Value) -> Vec<(&str, &str, &str)> {
    let kind = string(&value["type"]);
    let uri = match kind {
        "image" | "document" => {
            let source = &value["source"];
            return vec![(kind, string(&source["media_type"]), string(&source["data"]))];
        }
        "image_url" => &value["image_url"]["url"],
        "input_image" => &value["image_url"],
        "file" => &value["file"]["file_data"],
        "input_file" => &value["file_data"],
        _ => {
            let inner = ["messages", "input", "content", "output"].map(|key| list(&value[key]));
            return inner.into_iter().flatten().flat_map(parts).collect();
        }
    };
    let data = string(uri).strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let (media_type, base64) = data.unwrap_or_default();
    vec![(kind, media_type, base64)]
}

/// The bytes of each file in a request's body.
pub fn files_in(body: &Value) -> Vec<Vec<u8>> {
    parts(body).iter().map(|(.., base64)| BASE64_STANDARD.decode(base64).unwrap()).collect()
}

pub fn check(body: &Value) -> Verdict {
    for message in list(&body["messages"]).iter().filter(|message| message["role"] == "tool") {
        refuse_if(!parts(message).is_empty(), "Image URLs are only allowed for role 'user'.")?;
    }
    for (kind, media_type, base64) in parts(body) {
        refuse_if(
            body["model"] == BLIND,
            "image input is not supported - hint: provide the mmproj",
        )?;
        let bytes = BASE64_STANDARD.decode(base64).map_err(|_| "Invalid base64 in a file.")?;
        let fits =
            |(known, start): &(&str, &[u8])| *known == media_type && bytes.starts_with(start);
        let is_image = kind.contains("image");
        refuse_if(
            !SIGNATURES.iter().any(fits) || is_image != media_type.starts_with("image/"),
            format!("The {kind} does not match the provided media type {media_type}."),
        )?;
        let is_encrypted = bytes.windows(8).any(|window| window == b"/Encrypt");
        refuse_if(!is_image && is_encrypted, "The PDF specified is password protected.")?;
    }
    Ok(())
}
