//! A path whose MTU is above the server's. On RoCE a path gets the client's MTU, and nobody asks the
//! server. Most cards accept such a client and drop its larger packets, and Broadcom's refuse it.
#![forbid(unsafe_code)]

use std::fmt;

/// Starts the private data of a rejection for the MTU. Both MTUs follow, in 32 bits each.
const MAGIC: &[u8] = b"FRPM-MTU";

/// In bytes, from the code that verbs has for it.
pub fn of_code(code: u32) -> Option<u32> {
    (1..=5).contains(&code).then(|| 128 << code)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Excess {
    path: u32,
    port: u32,
}

impl Excess {
    pub fn of(path: Option<u32>, port: Option<u32>) -> Option<Self> {
        let (path, port) = path.zip(port)?;
        (path > port).then_some(Self { path, port })
    }

    pub fn encode(self) -> Vec<u8> {
        [MAGIC, &self.path.to_le_bytes(), &self.port.to_le_bytes()].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (path, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let port = rest.first_chunk().copied().map(u32::from_le_bytes);
        Self::of(Some(u32::from_le_bytes(*path)), port)
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, port } = self;
        write!(
            out,
            "the path has the client's MTU of {path}, and the server's port has an MTU of {port}; \
             give both hosts' interfaces the same MTU (`ip link set IFACE mtu N`)"
        )
    }
}
