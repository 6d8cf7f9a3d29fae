//! The public keys with which an issuer signs its tokens, from a JWKS document or a PEM file.

use std::io;
use std::path::{Path, PathBuf};

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;

#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("it is not a JWKS document: {0}")]
    NotJwks(#[from] serde_json::Error),
    #[error("the JWKS document has no public key for signatures")]
    NoKey,
    #[error("{0:?} holds no RSA, EC or Ed25519 public key in PEM form")]
    NotPem(PathBuf),
}

struct SigningKey {
    id: Option<String>,
    /// The only algorithm that it is for, if the document says.
    algorithm: Option<String>,
    key: DecodingKey,
}

/// At least one key, and never a shared secret.
pub struct SigningKeys(Vec<SigningKey>);

fn read(path: &Path) -> Result<Vec<u8>, KeysError> {
    std::fs::read(path).map_err(|cause| KeysError::Unreadable(path.into(), cause))
}

impl SigningKeys {
    /// Keys that cannot be used are left out, as RFC 7517 asks.
    pub fn from_jwks(document: &[u8]) -> Result<Self, KeysError> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<serde_json::Value>,
        }
        let usable = |json: &serde_json::Value| {
            let jwk = Jwk::deserialize(json).ok()?;
            let key = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
            let algorithm = json["alg"].as_str().map(Into::into);
            (signs && key.family() != AlgorithmFamily::Hmac).then_some(SigningKey {
                id: jwk.common.key_id,
                algorithm,
                key,
            })
        };
        let set: Set = serde_json::from_str(&encoding_rs::UTF_8.decode(document).0)?;
        let keys = Vec::from_iter(set.keys.iter().filter_map(usable));
        if keys.is_empty() { Err(KeysError::NoKey) } else { Ok(Self(keys)) }
    }

    pub fn read_jwks(path: &Path) -> Result<Self, KeysError> {
        Self::from_jwks(&read(path)?)
    }

    pub fn read_pem(path: &Path) -> Result<Self, KeysError> {
        let pem = read(path)?;
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let is_public = String::from_utf8_lossy(&pem).contains("PUBLIC KEY-----");
        let key = readers.iter().find_map(|read| read(&pem).ok()).filter(|_| is_public);
        let key = key.ok_or_else(|| KeysError::NotPem(path.into()))?;
        Ok(Self(vec![SigningKey { id: None, algorithm: None, key }]))
    }

    /// The keys that may have signed a token with this header.
    pub fn fitting<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        let algorithm = format!("{:?}", header.alg);
        let fits = move |own: &&SigningKey| {
            own.key.family() == header.alg.family()
                && own.algorithm.as_ref().is_none_or(|only| *only == algorithm)
                && (own.id.is_none() || header.kid.is_none() || own.id == header.kid)
        };
        self.0.iter().filter(fits).map(|own| &own.key)
    }
}

#[test]
fn a_public_key_in_a_pem_file_verifies_and_a_private_one_is_refused() {
    use jsonwebtoken::{Algorithm, EncodingKey, Validation};
    let (key, file) = (
        rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let (header, private) = (Header::new(Algorithm::ES256), key.serialize_pem());
    let signer = EncodingKey::from_ec_pem(private.as_bytes()).unwrap();
    let token =
        jsonwebtoken::encode(&header, &serde_json::json!({"exp": u32::MAX}), &signer).unwrap();
    std::fs::write(&file, key.public_key_pem().replace('\n', "\r\n")).unwrap();
    let keys = SigningKeys::read_pem(file.path()).unwrap();
    let fitting = keys.fitting(&header).next().unwrap();
    jsonwebtoken::decode::<serde_json::Value>(token, fitting, &Validation::new(header.alg))
        .unwrap();
    assert!(keys.fitting(&Header::new(Algorithm::HS256)).next().is_none());
    std::fs::write(&file, private).unwrap();
    assert!(matches!(SigningKeys::read_pem(file.path()), Err(KeysError::NotPem(_))));
}
