//! The event log as XES (IEEE 1849).

use std::io::{self, BufWriter, Write};

use jiff::Timestamp;

use crate::{EventCase, time::format_timestamp};

const XES_HEADER: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<log xes.version="1849-2016" xmlns="http://www.xes-standard.org/">
  <extension name="Concept" prefix="concept" uri="http://www.xes-standard.org/concept.xesext"/>
  <extension name="Time" prefix="time" uri="http://www.xes-standard.org/time.xesext"/>
  <extension name="Organizational" prefix="org" uri="http://www.xes-standard.org/org.xesext"/>
  <classifier name="Activity" keys="concept:name"/>"#;

pub fn write_xes(out: impl Write, cases: impl IntoIterator<Item = EventCase>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    writeln!(out, "{XES_HEADER}")?;
    let mut event_ids = 0u64..;
    for case in cases {
        let mut attributes = format_string_attribute("concept:name", &case.case_id);
        attributes.extend(case.bot_label.as_deref().map(|label| format_string_attribute("bot_label", label)));
        if let Some(catalyst) = &case.catalyst {
            attributes += &format_string_attribute("catalyst_case_id", &catalyst.case_id);
            attributes += &format_string_attribute("catalyst_message_id", &catalyst.message_id);
            attributes += &format_string_attribute("catalyst_activity", &catalyst.activity);
            attributes
                .extend(catalyst.timestamp.map(|timestamp| format_date_attribute("catalyst_message_ts", timestamp)));
        }
        writeln!(out, "  <trace>{attributes}")?;
        for (row, event_id) in case.build_rows().into_iter().zip(&mut event_ids) {
            let attributes = [
                format_string_attribute("concept:name", row.activity),
                format_date_attribute("time:timestamp", row.timestamp),
                format_string_attribute("org:resource", row.actor),
                format_string_attribute("tool_source", row.tool_source),
                format!(r#"<int key="event_id" value="{event_id}"/>"#),
                format!(r#"<int key="internal_id" value="{}"/>"#, row.internal_id),
            ];
            writeln!(out, "    <event>{}</event>", attributes.concat())?;
        }
        writeln!(out, "  </trace>")?;
    }
    writeln!(out, "</log>")?;
    out.flush()
}

fn format_date_attribute(key: &str, timestamp: Timestamp) -> String {
    format!(r#"<date key="{key}" value="{}+00:00"/>"#, format_timestamp(timestamp))
}

fn format_string_attribute(key: &str, value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for character in value.chars() {
        match character {
            '&' | '<' | '>' | '"' | '\t' | '\n' | '\r' => escaped += &format!("&#{};", u32::from(character)),
            // XML 1.0 cannot represent these characters.
            '\0'..='\u{1f}' | '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(character),
        }
    }
    format!(r#"<string key="{key}" value="{escaped}"/>"#)
}
