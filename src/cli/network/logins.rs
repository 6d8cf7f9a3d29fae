//! A router's users, and the files that hold their passwords.

use std::path::Path;

use rand::distr::{Alphanumeric, SampleString};

use super::output::{Mode, Output, quoted};
use super::plan::{Placement, Router};
use super::settings::{self, User};
use crate::cli::outcome::Outcome;
use crate::config::{Role, host_and_port};
use crate::passwords;

/// Each user, with its group.
const USERS: [(&str, &str); 3] =
    [("admin", Role::Admin.group()), ("app", "apps"), ("prometheus", Role::Metrics.group())];
const PASSWORD_LENGTH: usize = 32;

/// A set of users with new passwords.
pub struct Logins {
    pub users: Vec<User>,
    passwords: Vec<String>,
}

/// Returns a script for a shell to source, so that the commands reach `router` as `user`.
fn environment(user: &str, password: &str, folder: &Path, router: &Router) -> Outcome<String> {
    let address =
        |port: u16, place: &Placement| host_and_port(&place.host, port + place.port_offset);
    let servers = Vec::from_iter(router.places.iter().map(|place| address(settings::GRPC, place)));
    let variables = [
        ("USER", user.to_owned()),
        ("PASSWORD", password.to_owned()),
        ("TLS_CA", folder.join("ca.pem").to_string_lossy().into()),
        ("SERVER", servers.join(",")),
        ("ADMIN", address(settings::ADMIN, &router.places[0])),
    ];
    variables
        .iter()
        .map(|(name, value)| Ok(format!("export MARTLET_{name}={}\n", quoted(value)?)))
        .collect()
}

impl Logins {
    pub fn new() -> Outcome<Self> {
        let (mut users, mut passwords) = (Vec::new(), Vec::new());
        for (name, group) in USERS {
            let password = Alphanumeric.sample_string(&mut rand::rng(), PASSWORD_LENGTH);
            let hash = passwords::hash(password.as_bytes()).map_err(|error| error.to_string())?;
            users.push(User { name, group, hash });
            passwords.push(password);
        }
        Ok(Self { users, passwords })
    }

    /// Adds the files for logging in to `router` to the folder `within`.
    pub fn add(&self, router: &Router, within: &Path, output: &mut Output) -> Outcome<()> {
        for (User { name, group, .. }, password) in self.users.iter().zip(&self.passwords) {
            let (file, content) = match *group == Role::Metrics.group() {
                true => (format!("{name}.password"), password.clone()),
                false => {
                    (format!("{name}.env"), environment(name, password, &output.folder, router)?)
                }
            };
            output.add(within.join(file), content, Mode::Secret);
        }
        Ok(())
    }
}
