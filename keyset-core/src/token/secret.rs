//! Sealing: authenticated encryption of a cursor's body.

use std::fmt;
use std::time::{Duration, SystemTime};

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use sha2::{Digest, Sha256};

use super::binding::Holder;
use super::envelope::{Body, Kind};
use crate::error::{Error, ErrorKind, Result};

/// The key that seals a [`Pager`](crate::Pager)'s tokens, so that clients can neither read nor
/// forge them.
///
/// ```
/// # keyset_core::__example!(|sales| {
/// let sales = sales.secret(Secret::new([7; 32]));
/// # });
/// ```
///
/// A secret from the environment must be at least 32 bytes, such as the output of
/// `openssl rand -hex 32`:
///
/// ```
/// # use keyset_core::Secret;
/// assert!(Secret::try_from("hunter2".as_bytes()).is_err());
/// ```
#[derive(Clone)]
pub struct Secret {
    /// The first seals, and each opens.
    keys: Vec<SealingKey>,
    /// The limit for tokens under any of the keys.
    lifetime: Option<Duration>,
}

#[derive(Clone)]
struct SealingKey {
    cipher: XChaCha20Poly1305,
    /// The lifetime that an older secret was given.
    lifetime: Duration,
}

impl Secret {
    /// A secret of 32 random bytes. For a slice, use `Secret::try_from`.
    ///
    /// ```
    /// let secret = keyset_core::Secret::new([7; 32]);
    /// assert_eq!(format!("{secret:?}"), "Secret(..)");
    /// ```
    #[must_use]
    pub fn new(bytes: [u8; 32]) -> Self {
        Self::derive(&bytes)
    }

    /// Also opens tokens sealed by `older`, so that a change of secret breaks no walk. They keep the
    /// [`lifetime`](Self::lifetime) of `older`, if that is the shorter.
    ///
    /// ```
    /// # use keyset_core::Secret;
    /// let secret = Secret::new([8; 32]).or_older(Secret::new([7; 32]));
    /// ```
    #[must_use]
    pub fn or_older(mut self, older: Self) -> Self {
        let limit = older.lifetime.unwrap_or(Duration::MAX);
        self.keys.extend(
            older.keys.into_iter().map(|key| SealingKey { lifetime: key.lifetime.min(limit), ..key }),
        );
        self
    }

    /// Refuses tokens older than `lifetime`, with an [expired](Error::is_expired) error.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let secret = keyset_core::Secret::new([7; 32]).lifetime(Duration::from_hours(1));
    /// ```
    #[must_use]
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = Some(lifetime);
        self
    }

    /// The label keeps this key apart from any other use of the same bytes.
    fn derive(bytes: &[u8]) -> Self {
        let key = Sha256::new().chain_update("keyset cursor 1\0").chain_update(bytes).finalize();
        Self {
            keys: vec![SealingKey { cipher: XChaCha20Poly1305::new(&key), lifetime: Duration::MAX }],
            lifetime: None,
        }
    }

    pub(crate) fn seal(&self, version: u8, stamp: &Stamp, body: &[u8]) -> Vec<u8> {
        let msg = &[&stamp.issued.to_le_bytes(), body].concat();
        let sealed = self.keys[0]
            .cipher
            .encrypt(&stamp.nonce.into(), Payload { msg, aad: &[version, Kind::Sealed as u8] });
        [&stamp.nonce[..], &sealed.expect("only a message of 256 GiB is too long")].concat()
    }

    pub(crate) fn open(&self, version: u8, sealed: &[u8], holder: Holder) -> Result<Vec<u8>> {
        let mut sealed = Body { kind: Kind::Sealed, rest: sealed };
        let nonce = sealed.take::<24>()?.into();
        let open = |key: &SealingKey| {
            let opened =
                key.cipher.decrypt(&nonce, Payload { msg: sealed.rest, aad: &[version, Kind::Sealed as u8] });
            Some((opened.ok()?, key.lifetime.min(self.lifetime.unwrap_or(Duration::MAX))))
        };
        let Some((opened, lifetime)) = self.keys.iter().find_map(open) else {
            return Err(Kind::Sealed.invalid("it was changed, or sealed with another secret"));
        };
        let mut body = Body { kind: Kind::Sealed, rest: &opened };
        let age = Duration::from_millis(now().saturating_sub(u64::from_le_bytes(body.take()?)));
        if holder == Holder::Client && age > lifetime {
            return Err(Error::new(ErrorKind::Expired, "the cursor has expired; start again without it"));
        }
        Ok(body.rest.to_vec())
    }
}

impl TryFrom<&[u8]> for Secret {
    type Error = Error;

    fn try_from(bytes: &[u8]) -> Result<Self> {
        if bytes.len() < 32 {
            return Err(Error::misuse(
                "the secret is too short: it needs at least 32 random bytes; try `openssl rand -hex 32`",
            ));
        }
        Ok(Self::derive(bytes))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// What varies between two sealings. It is fixed when a cursor is made, so a cursor has one text.
#[derive(Clone)]
pub(crate) struct Stamp {
    nonce: [u8; 24],
    issued: u64,
}

impl Stamp {
    pub(crate) fn new() -> Self {
        Self { nonce: rand::random(), issued: now() }
    }
}

/// Milliseconds since 1970.
fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis().try_into().unwrap_or(u64::MAX))
}
