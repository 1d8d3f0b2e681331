//! A word that two ends share, as each proves that it knows it.

use sha2::{Digest, Sha256};

/// Half of the word's digest. Neither half gives the word away, or the other half.
pub type Proof = [u8; 16];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub of_client: Proof,
    pub of_server: Proof,
}

impl Token {
    pub fn new(word: &str) -> Self {
        let digest = Sha256::digest(word);
        Self {
            of_client: std::array::from_fn(|index| digest[index]),
            of_server: std::array::from_fn(|index| digest[16 + index]),
        }
    }
}

/// Padding reads as no proof.
pub(super) fn decode_proof(fields: &[u8]) -> Option<Proof> {
    (fields.first_chunk().copied()).filter(|proof| *proof != Proof::default())
}

/// Why a server turns a client away for its token. The value is the greeting's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    ClientHasNone = 2,
    ServerHasNone = 3,
    Differs = 4,
}

impl Mismatch {
    pub const ALL: [Self; 3] = [Self::ClientHasNone, Self::ServerHasNone, Self::Differs];

    pub fn between(server: Option<Token>, client: Option<Proof>) -> Option<Self> {
        match (server, client) {
            (None, None) => None,
            (Some(_), None) => Some(Self::ClientHasNone),
            (None, Some(_)) => Some(Self::ServerHasNone),
            (Some(token), Some(proof)) => (token.of_client != proof).then_some(Self::Differs),
        }
    }

    /// For either end's message.
    pub fn cause(self) -> &'static str {
        match self {
            Self::ClientHasNone => "the server has a token, and the client has none",
            Self::ServerHasNone => "the client has a token, and the server has none",
            Self::Differs => "the client's token is not the server's",
        }
    }
}
