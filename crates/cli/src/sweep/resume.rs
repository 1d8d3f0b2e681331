//! Keeps one folder to one sweep.

use std::path::Path;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;

/// Refuses to go on unless `now` is what the folder's results were measured with.
pub fn ensure_same<T: Serialize>(folder: &Path, what: &str, then: &T, now: &T) -> Result<()> {
    let (then, now) = (serde_json::to_value(then)?, serde_json::to_value(now)?);
    if let Some(difference) = difference(what, &then, &now) {
        let folder = folder.display();
        bail!("{folder} holds the results of another sweep ({difference}): choose another --out");
    }
    Ok(())
}

fn difference(name: &str, then: &Value, now: &Value) -> Option<String> {
    match (then, now) {
        _ if then == now => None,
        (Value::Object(then), Value::Object(_)) => then
            .iter()
            .find_map(|(key, then)| difference(&format!("{name}.{key}"), then, &now[key])),
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => then
            .iter()
            .zip(now)
            .find_map(|(then, now)| difference(name, then, now)),
        (Value::Array(then), Value::Array(now)) => Some(format!(
            "{name} had {} and now has {}",
            then.len(),
            now.len()
        )),
        _ => Some(format!("{name} was {then} and is now {now}")),
    }
}
