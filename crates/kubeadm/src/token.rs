//! The tokens with which hosts join.

use std::fmt;

use aws_lc_rs::error::Unspecified;

const ALPHABET: &[u8; 36] = b"abcdefghijklmnopqrstuvwxyz0123456789";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

/// A Kubernetes bootstrap token. The id is public.
#[derive(Clone, PartialEq, Eq)]
pub struct Token {
    pub id: String,
    pub secret: String,
}

impl Token {
    pub fn generate() -> Result<Self, Unspecified> {
        Ok(Self { id: random(ID_LENGTH)?, secret: random(SECRET_LENGTH)? })
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (id, secret) = text.split_once('.')?;
        let fits =
            |part: &str, length| part.len() == length && part.bytes().all(|byte| ALPHABET.contains(&byte));
        (fits(id, ID_LENGTH) && fits(secret, SECRET_LENGTH))
            .then(|| Self { id: id.into(), secret: secret.into() })
    }

    /// The whole token, as kubeadm takes it.
    pub fn expose(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token").field("id", &self.id).finish_non_exhaustive()
    }
}

fn random(length: usize) -> Result<String, Unspecified> {
    let mut text = String::new();
    while text.len() < length {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte)?;
        // Drawing again, in place of taking a remainder, keeps every character equally likely.
        text.extend(ALPHABET.get(usize::from(byte[0] >> 2)).copied().map(char::from));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_well_formed_distinct_and_not_shown() {
        let token = Token::generate().unwrap();
        assert_eq!(Token::parse(&token.expose()).as_ref(), Some(&token));
        assert_ne!(Token::generate().unwrap(), token);
        assert!(!format!("{token:?}").contains(&token.secret));
        for text in ["", "abcdef", "abcdef.short", "../../.0123456789abcdef", "ABCDEF.0123456789abcdef"] {
            assert_eq!(Token::parse(text), None, "{text}");
        }
    }
}
