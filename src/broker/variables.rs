//! A message's headers and properties, as templates see them.

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Value, json};

use super::properties::{EXCHANGE_HEADER, ROUTING_KEY_HEADER, text_header};
use crate::data::json::{Object, RESERVED_KEY};

/// The broker changes the last two between deliveries of one message, which must make one item.
const HIDDEN_HEADERS: [&str; 4] =
    [EXCHANGE_HEADER, ROUTING_KEY_HEADER, "x-delivery-count", "x-acquired-count"];

macro_rules! properties {
    (text: $($text:literal $get_text:ident $set_text:ident),*;
     numbers: $($number:literal $get_number:ident $set_number:ident),*;) => {
        fn named(properties: &BasicProperties) -> Object {
            let mut named = Object::new();
            $(named.extend(properties.$get_text().as_ref().map(|it| ($text.into(), json!(it.as_str()))));)*
            $(named.extend(properties.$get_number().map(|it| ($number.into(), json!(it))));)*
            named
        }

        pub(super) fn with_property(
            properties: BasicProperties,
            name: &str,
            value: &str,
        ) -> Result<BasicProperties, String> {
            let misfit = |error: &dyn std::error::Error| format!("the property `{name}`: {error}");
            Ok(match name {
                $($text => properties.$set_text(ShortString::try_new(value).map_err(|it| misfit(&it))?),)*
                $($number => properties.$set_number(value.parse().map_err(|it| misfit(&it))?),)*
                _ => {
                    let hint = crate::data::text::suggestion(name, [$($text,)* $($number),*]);
                    return Err(format!("AMQP has no property `{name}`{hint}"));
                }
            })
        }
    };
}

properties! {
    text:
        "content_type" content_type with_content_type,
        "content_encoding" content_encoding with_content_encoding,
        "correlation_id" correlation_id with_correlation_id,
        "reply_to" reply_to with_reply_to,
        "expiration" expiration with_expiration,
        "message_id" message_id with_message_id,
        "type" kind with_type,
        "user_id" user_id with_user_id,
        "app_id" app_id with_app_id;
    numbers:
        "delivery_mode" delivery_mode with_delivery_mode,
        "priority" priority with_priority,
        "timestamp" timestamp with_timestamp;
}

pub(super) fn of(properties: &BasicProperties, queue: &str) -> Object {
    let mut headers = properties.headers().as_ref().map(of_table).unwrap_or_default();
    headers.retain(|name, _| !HIDDEN_HEADERS.contains(&name.as_str()));
    // With no note of its origin, it came through the default exchange.
    let exchange = text_header(properties, EXCHANGE_HEADER).unwrap_or_default();
    let routing_key = text_header(properties, ROUTING_KEY_HEADER).unwrap_or_else(|| queue.into());
    Object::from_iter([
        ("headers".into(), headers.into()),
        ("properties".into(), named(properties).into()),
        ("exchange".into(), exchange.into()),
        ("routing_key".into(), routing_key.into()),
    ])
}

fn of_table(table: &FieldTable) -> Object {
    let fields = table.inner().iter().filter(|(name, _)| !name.as_str().starts_with(RESERVED_KEY));
    fields.map(|(name, value)| (name.to_string(), of_value(value))).collect()
}

/// Mending has bounded the depth.
fn of_value(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::ShortShortInt(number) => json!(number),
        AMQPValue::ShortShortUInt(number) => json!(number),
        AMQPValue::ShortInt(number) => json!(number),
        AMQPValue::ShortUInt(number) => json!(number),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongUInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Timestamp(number) => json!(number),
        AMQPValue::Float(number) => json!(number),
        AMQPValue::Double(number) => json!(number),
        // Producers write the digits as a signed number.
        AMQPValue::DecimalValue(decimal) => {
            let number = format!("{}e-{}", decimal.value.cast_signed(), decimal.scale);
            json!(number.parse::<f64>().ok())
        }
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => json!(String::from_utf8_lossy(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => json!(String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(values) => values.as_slice().iter().map(of_value).collect(),
        AMQPValue::FieldTable(table) => of_table(table).into(),
        AMQPValue::Void => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use lapin::types::DecimalValue;

    use super::*;

    #[test]
    fn headers_keep_their_types_and_lose_what_differs_between_deliveries() {
        let mut headers = FieldTable::default();
        let list = vec![AMQPValue::Boolean(true), AMQPValue::Void, AMQPValue::Double(f64::NAN)];
        for (name, value) in [
            ("list", AMQPValue::FieldArray(list.into())),
            ("price", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 1995 })),
            ("raw", AMQPValue::ByteArray(b"bytes".to_vec().into())),
            ("retries", AMQPValue::LongInt(2)),
            ("x-delivery-count", AMQPValue::LongInt(1)),
            (&format!("{RESERVED_KEY}Bulk"), AMQPValue::LongString("[[".into())),
        ] {
            headers.insert(name.into(), value);
        }
        let properties = BasicProperties::default().with_type("t".into()).with_timestamp(7);

        assert_eq!(
            Value::from(of(&properties.with_headers(headers), "q")),
            json!({
                "headers": {"list": [true, null, null], "price": 19.95, "raw": "bytes", "retries": 2},
                "properties": {"type": "t", "timestamp": 7},
                "exchange": "",
                "routing_key": "q",
            })
        );
    }
}
