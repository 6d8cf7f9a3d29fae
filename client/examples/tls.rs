//! Connects with TLS and a password, and receives a message of its own.
//!
//! `martlet init` writes a router's file with TLS on every listener, and `app.env` with the
//! variables that this program reads:
//!
//! ```sh
//! martlet init /tmp/net one
//! martlet run /tmp/net/one/routerconfig.xml &
//! . /tmp/net/app.env
//! cargo run --package martlet-client --example tls
//! ```

use std::error::Error;
use std::{env, fs};

use martlet_client::{Client, Message, Subscription, Tls};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    // The router's certificate must be signed by this authority, and be for the host that is dialled.
    let mut tls = match env::var_os("MARTLET_TLS_CA") {
        Some(path) => Tls::with_ca(fs::read(path)?),
        None => Tls::with_system_roots(),
    };
    // A listener with a `ca` of its own also asks for the client's certificate.
    if let (Some(chain), Some(key)) =
        (env::var_os("MARTLET_TLS_CERT"), env::var_os("MARTLET_TLS_KEY"))
    {
        tls = tls.certificate(fs::read(chain)?, fs::read(key)?);
    }
    let client = Client::new(required("MARTLET_SERVER")?.split(','))
        .tls(tls)
        .user(&required("MARTLET_USER")?, &required("MARTLET_PASSWORD")?);

    let mut subscriber = client.subscribe(Subscription::new("greetings")).await?;
    let mut publisher = client.publisher().await?;
    publisher.publish(Message::new("greetings", "hello over TLS")).await?;
    publisher.close().await?;

    let delivery = subscriber.next().await?;
    println!("{}", String::from_utf8_lossy(&delivery.message.body));
    subscriber.ack(&delivery);
    Ok(subscriber.close().await?)
}

fn required(variable: &str) -> Result<String, Box<dyn Error>> {
    Ok(env::var(variable).map_err(|_| format!("set {variable}, as app.env does"))?)
}
