//! Encryption with age. Whoever takes a snapshot needs only public keys.

use std::path::PathBuf;
use std::sync::Arc;

use age::{Encryptor, IdentityFile};

use crate::{Error, Result};

type Recipient = Arc<dyn age::Recipient + Send + Sync>;

/// The public keys to encrypt to. With none, nothing is encrypted.
#[derive(Clone, Default)]
pub struct Recipients(Vec<Recipient>);

impl Recipients {
    #[expect(deprecated, reason = "X25519 keys are what `age-keygen` makes unless told otherwise")]
    pub fn parse(keys: &[String]) -> Result<Self> {
        let parse = |(index, key): (usize, &String)| -> Result<Recipient> {
            match (key.parse::<age::x25519::Recipient>(), key.parse::<age::pq::Recipient>()) {
                (Ok(key), _) => Ok(Arc::new(key)),
                (_, Ok(key)) => Ok(Arc::new(key)),
                // By its number, since it may be a private key.
                _ => Err(Error::invalid(
                    format!("recipient {}", index + 1),
                    "is not an age public key",
                    "give the line beginning with age1 that `age-keygen -y` prints",
                )),
            }
        };
        let recipients = Self(keys.iter().enumerate().map(parse).collect::<Result<_>>()?);
        recipients.encryptor().map(|_| recipients)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn encryptor(&self) -> Result<Option<Encryptor>> {
        if self.is_empty() {
            return Ok(None);
        }
        let remedy = "give keys that are all post-quantum, or none of which is";
        Encryptor::with_recipients(self.0.iter().map(|key| &**key as &dyn age::Recipient))
            .map(Some)
            .map_err(|why| Error::failed("encrypt to these recipients", why, remedy))
    }
}

/// The private keys to decrypt with.
#[derive(Clone, Default)]
pub struct Keys(Vec<Arc<dyn age::Identity + Send + Sync>>);

impl Keys {
    pub fn read(files: &[PathBuf]) -> Result<Self> {
        let mut keys = Vec::new();
        for path in files {
            let file = std::fs::File::open(path).map_err(|why| Error::file("read", path, why))?;
            let parsed = IdentityFile::from_buffer(std::io::BufReader::new(file)).ok();
            let found = parsed.and_then(|file| file.into_identities().ok()).filter(|found| !found.is_empty());
            let remedy = "give a file as `age-keygen` writes it, with no passphrase";
            let found = found.ok_or_else(|| Error::invalid(path.display(), "is no age identity", remedy))?;
            keys.extend(found.into_iter().map(Arc::from));
        }
        Ok(Self(keys))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().map(|key| &**key as &dyn age::Identity)
    }
}
