//! Any bytes through the MQTT decoder alone. A PUBLISH that it reads must read the same once written.

#![no_main]

use libfuzzer_sys::fuzz_target;
use martlet::protocol::mqtt::codec::{Packet, Properties, Version, decode, frame, write_publish};

fuzz_target!(|data: &[u8]| {
    let Ok(Some(whole)) = frame(data, 1 << 20) else { return };
    for version in [Version::V3_1, Version::V3_1_1, Version::V5] {
        let Ok(Packet::Publish(publish)) = decode(whole, version) else { continue };
        let _ = Properties::of_publish(publish.properties);
        let mut written = Vec::new();
        assert!(write_publish(&mut written, version, &publish, whole.size));
        let again = decode(frame(&written, whole.size).unwrap().unwrap(), version);
        assert!(matches!(again, Ok(Packet::Publish(again)) if again == publish));
    }
});
