//! Look-ups by dotted path in fio's JSON and in the `report_file` record.

use serde_json::Value;

/// A JSON object whose accessors panic, showing the path, on a field that is missing or of another type.
#[derive(Clone, Debug)]
pub struct Json(pub Value);

impl Json {
    pub fn get(&self, path: &str) -> &Value {
        self.typed(path, Some)
    }

    pub fn count(&self, path: &str) -> u64 {
        self.typed(path, Value::as_u64)
    }

    pub fn number(&self, path: &str) -> f64 {
        self.typed(path, Value::as_f64)
    }

    pub fn text(&self, path: &str) -> &str {
        self.typed(path, Value::as_str)
    }

    pub fn flag(&self, path: &str) -> bool {
        self.typed(path, Value::as_bool)
    }

    /// Of a report: one of its counters.
    pub fn counter(&self, name: &str) -> u64 {
        self.count(&format!("counters.{name}"))
    }

    /// Of a job's statistics: the bytes written.
    pub fn written(&self) -> u64 {
        self.count("write.io_bytes")
    }

    /// Of a job's statistics: the bytes read.
    pub fn read(&self) -> u64 {
        self.count("read.io_bytes")
    }

    /// Of a client's statistics: `slat + clat = lat` for `"read"` or `"write"`.
    #[track_caller]
    pub fn assert_latencies_add_up(&self, direction: &str) {
        let [slat, clat, lat] =
            ["slat", "clat", "lat"].map(|part| self.number(&format!("{direction}.{part}_ns.mean")));
        let job = self.text("jobname");
        assert!(
            clat > 0.0 && (slat + clat - lat).abs() <= lat / 1000.0,
            "{job}: {direction} slat {slat} + clat {clat} is not lat {lat}"
        );
    }

    fn typed<'a, T>(&'a self, path: &str, convert: impl Fn(&'a Value) -> Option<T>) -> T {
        let value = path.split('.').try_fold(&self.0, |at, key| at.get(key));
        value
            .and_then(convert)
            .unwrap_or_else(|| panic!("{path} is {value:?} in {}", self.0))
    }
}
