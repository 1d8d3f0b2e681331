//! The ways in which a log's tail is kept behind its data.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TailUpdate {
    ByServer,
    /// FLUSH, ATOMIC WRITE and FLUSH, posted behind the data.
    Chained,
    AfterAnswer,
}

impl fmt::Display for TailUpdate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ByServer => "1 round trip: the server moves the tail",
            Self::Chained => "1 round trip: an ATOMIC WRITE moves the tail",
            Self::AfterAnswer => {
                "2 round trips: the client writes the tail after the data's answer"
            }
        })
    }
}
