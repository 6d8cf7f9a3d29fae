//! Replaces the router's certificate, authorities and revocation lists, so that they can be renewed
//! without a login to its machine. The new files are tried before any old one is touched.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use tempfile::NamedTempFile;
use tokio::task::block_in_place;

use super::api::{self, AdminError, JsonBody, Operation, Part, Routes};
use super::reload::Reloader;
use crate::config::Config;
use crate::tls::{self, Certificate, TlsError, TlsFiles};

fn conflict(problem: impl std::fmt::Display) -> AdminError {
    AdminError::new(StatusCode::CONFLICT, format!("{problem}; nothing was changed"))
}

/// Writes `content` beside the file that it is to replace, with that file's permissions.
fn stage(path: &Path, content: &str) -> io::Result<(NamedTempFile, PathBuf)> {
    let path = path.canonicalize()?;
    let mut staged = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    staged.write_all(content.as_bytes())?;
    staged.as_file().set_permissions(path.metadata()?.permissions())?;
    staged.as_file().sync_all()?;
    Ok((staged, path))
}

/// Whether a router with these files could prove its name to one that has the same authorities.
fn try_out(files: &TlsFiles, certificate: &Path) -> Result<Certificate, TlsError> {
    files.server_config()?;
    files.check_chain(&tls::certificates(certificate)?)?;
    Certificate::read(certificate)
}

/// It blocks.
fn replace(config: &Config, new: &api::NewTlsFiles) -> Result<(), AdminError> {
    let files = config.identity_files();
    let Some(TlsFiles { certificate_and_key: Some((certificate, key)), ca: Some(ca), crl, .. }) =
        files
    else {
        return Err(conflict("the router's links have no <tls> with a certificate and a ca"));
    };
    if crl.is_none() && new.crl.is_some() {
        return Err(conflict(
            "the router's <tls> has no crl, so it would admit a revoked certificate; add crl=\"crl.pem\"",
        ));
    }
    let mut tried = [crl, Some(ca), Some(certificate)];
    let mut staged = Vec::new();
    for (path, content) in
        tried.iter_mut().zip([new.crl.as_ref(), Some(&new.ca), Some(&new.certificate)])
    {
        let (Some(path), Some(content)) = (path, content) else { continue };
        if std::fs::read(&*path).is_ok_and(|old| old == content.as_bytes()) {
            continue;
        } else if config.replica.is_some() {
            return Err(conflict(
                "a replicated router does not take new files in this way, since each instance has its own; copy them to each",
            ));
        }
        let (file, target) = stage(path, content)
            .map_err(|error| conflict(format!("cannot replace {path:?}: {error}")))?;
        *path = file.path().into();
        staged.push((file, target));
    }
    let [crl, ca, certificate] = tried;
    let certificate = certificate.unwrap_or_default();
    let files = TlsFiles {
        certificate_and_key: Some((certificate.clone(), key)),
        ca,
        crl,
        certificate_optional: false,
    };
    let unusable = |problem: &dyn std::fmt::Display| {
        AdminError::invalid(format!(
            "the new files cannot be used, so nothing was changed: {problem}"
        ))
    };
    if !try_out(&files, &certificate)
        .map_err(|error| unusable(&error))?
        .names
        .include(config.name.as_str())
    {
        return Err(unusable(&format!("the certificate is not for the router {}", config.name)));
    }
    for (file, path) in staged {
        let failed = |error: io::Error| {
            AdminError::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format!("cannot replace {path:?}: {error}"),
            )
        };
        file.persist(&path).map_err(|error| failed(error.error))?;
        std::fs::File::open(path.parent().unwrap_or(&path))
            .and_then(|folder| folder.sync_all())
            .map_err(failed)?;
    }
    Ok(())
}

/// The part behind `/tls`.
pub struct TlsInstaller {
    pub reloader: Arc<Reloader>,
    /// Held while files are replaced, so that two requests do not mix theirs.
    pub turn: tokio::sync::Mutex<()>,
}

pub fn routes(routes: &mut Routes<TlsInstaller>) {
    routes.add(
        Operation::post(
            "/tls",
            "Replace the links' certificate, authorities and revocation lists, and reload",
        )
        .takes::<api::NewTlsFiles>()
        .gives::<api::Reloaded>(),
        async |installer: Part<TlsInstaller>, body: JsonBody<api::NewTlsFiles>| {
            let (new, _turn) = (body?.0, installer.turn.lock().await);
            block_in_place(|| replace(&installer.reloader.settings.config(), &new))?;
            installer.reloader.reload_everywhere().await.map(Json)
        },
    );
}
