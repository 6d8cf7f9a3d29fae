//! A message that is added as being like the last gets past nothing that a push would not.

use crate::broker::testing::*;
use crate::message::{Field, MessageDraft, Millis};
use crate::topic::TopicBuf;

#[test]
fn only_what_would_be_accepted_is_added_as_alike() {
    let bench = TestBroker::new("");
    let (topic, system) = (TopicBuf::dotted("t").unwrap(), TopicBuf::dotted("$SYS").unwrap());
    let plain = MessageDraft {
        fields: &[Field::Id("id")],
        ..MessageDraft::new(topic.as_topic(), NON_PERSISTENT, b"")
    };
    let largest = vec![0; bench.broker.config().topics.max_message_bytes - plain.size()];
    let mut builder = bench.broker.pipeline.publication();
    assert!(!builder.push_with_same_headers(b""), "there is no last message");
    builder.push(&plain, Millis(0));
    assert!(
        builder.push_with_same_headers(&largest)
            && !builder.push_with_same_headers(&[&largest[..], b"!"].concat())
    );
    for last in [
        MessageDraft { topic: system.as_topic(), ..plain },
        MessageDraft { fields: &[Field::Retain(1)], ..plain },
    ] {
        builder.push(&plain, Millis(0));
        builder.push(&last, Millis(0));
        assert!(!builder.push_with_same_headers(b""), "{last:?}");
    }
    assert_eq!(builder.position(), 6);
}
