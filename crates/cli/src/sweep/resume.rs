//! Keeps one folder to one sweep.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::Serialize;
use serde_json::Value;

use crate::{fio::release_name, results::Manifest};

/// That of a folder which names none.
const FIRST_VERSION: &str = "0.1.0";

/// Another release may count in another way, and the folder names only one.
pub fn ensure_same_release(folder: &Path, manifest: &Manifest) -> Result<()> {
    let version = manifest.site.command.as_deref().unwrap_or(FIRST_VERSION);
    let (then, now) = (release_name(version, &manifest.commit), release::name());
    ensure!(
        then == now,
        "{} holds a sweep that fiorpma {then} began, and this is {now}: finish it with that \
         release, or choose another --out. `fiorpma report` reads it as it is",
        folder.display()
    );
    Ok(())
}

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
        (Value::Object(old), Value::Object(new)) => {
            // An older folder knows less of its site. A further key in a plan makes other runs.
            let further = new.keys().filter(|_| name.starts_with("plan"));
            (old.keys().chain(further))
                .find_map(|key| difference(&format!("{name}.{key}"), &then[key], &now[key]))
        }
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_further_option_makes_another_plan_and_a_further_fact_no_other_site() {
        let (then, now) = (json!({"fio": {}}), json!({"fio": {"randseed": "1"}}));
        let said = difference("plan", &then, &now).unwrap();
        assert_eq!(said, "plan.fio.randseed was null and is now \"1\"");
        assert_eq!(difference("site", &then, &now), None);
    }
}
