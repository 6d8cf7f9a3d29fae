package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.serve;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.TreeMap;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.ObjectMessage;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import javax.jms.Topic;
import org.junit.jupiter.api.Test;

/** Every type of body and property, between SwiftMQ's client, Qpid JMS and gRPC. */
class SmqpMessageTest extends SmqpFixture {
    private static final String AWKWARD = "a\0\u00e9\u20ac\ud83d\ude00";
    private static final Map<String, Object> PROPERTIES = Map.of("byte", (byte) 1, "short", (short) 2, "int", 3,
            "small", 4L, "large", 1L << 40, "float", 0.1f, "double", 0.2, "flag", true, "string", AWKWARD);

    private interface Check {
        void run(Session from, Queue to, MessageConsumer consumer) throws Exception;
    }

    /** Runs the check from SMQP to SMQP, from SMQP to AMQP, and from AMQP to SMQP. */
    private void inEachDirection(Check check) throws Exception {
        Queue same = smqpQueue();
        check.run(smqpSession(), same, smqpSession().createConsumer(same));
        Queue out = smqpQueue();
        check.run(smqpSession(), out, session().createConsumer(overAmqp(out)));
        Queue in = smqpQueue();
        check.run(session(), overAmqp(in), smqpSession().createConsumer(in));
    }

    private static <T> T carry(Session from, Queue to, MessageConsumer consumer, Message message, Class<T> type)
            throws JMSException {
        from.createProducer(to).send(message);
        return assertInstanceOf(type, next(consumer));
    }

    @Test
    void textsOfAnyLengthAndCharactersArriveUnchanged() throws Exception {
        inEachDirection((from, to, consumer) -> {
            for (String text : List.of("", AWKWARD, AWKWARD.repeat(60_000), "x".repeat(3 << 20))) {
                assertTrue(text.equals(carry(from, to, consumer, from.createTextMessage(text), TextMessage.class).getText()));
            }
        });
    }

    @Test
    void bytesObjectsAndMessagesWithNoBodyKeepTheirTypes() throws Exception {
        inEachDirection((from, to, consumer) -> {
            byte[] sent = new byte[1 << 20];
            new Random(1).nextBytes(sent);
            BytesMessage bytes = from.createBytesMessage();
            bytes.writeBytes(sent);
            byte[] received = new byte[sent.length];
            assertEquals(sent.length, carry(from, to, consumer, bytes, BytesMessage.class).readBytes(received));
            assertArrayEquals(sent, received);
            Message object = from.createObjectMessage(new Date(7));
            assertEquals(new Date(7), carry(from, to, consumer, object, ObjectMessage.class).getObject());
            Message plain = carry(from, to, consumer, from.createMessage(), Message.class);
            assertFalse(plain instanceof BytesMessage || plain instanceof TextMessage);
        });
    }

    @Test
    void mapsAndStreamsKeepTheTypesOfTheirValues() throws Exception {
        Map<String, Object> values = new TreeMap<>(PROPERTIES);
        values.put("char", '\u20ac');
        values.put("nothing", null);
        inEachDirection((from, to, consumer) -> {
            MapMessage map = from.createMapMessage();
            StreamMessage stream = from.createStreamMessage();
            for (Map.Entry<String, Object> entry : values.entrySet()) {
                map.setObject(entry.getKey(), entry.getValue());
                stream.writeObject(entry.getValue());
            }
            map.setBytes("bytes", new byte[] {1, 2});
            map = carry(from, to, consumer, map, MapMessage.class);
            stream = carry(from, to, consumer, stream, StreamMessage.class);
            for (Map.Entry<String, Object> entry : values.entrySet()) {
                assertEquals(entry.getValue(), map.getObject(entry.getKey()));
                assertEquals(entry.getValue(), stream.readObject());
            }
            assertArrayEquals(new byte[] {1, 2}, map.getBytes("bytes"));
        });
    }

    @Test
    void headersAndPropertiesArriveWithTheirTypes() throws Exception {
        inEachDirection((from, to, consumer) -> {
            Message sent = from.createTextMessage("x");
            for (Map.Entry<String, Object> entry : PROPERTIES.entrySet()) {
                sent.setObjectProperty(entry.getKey(), entry.getValue());
            }
            sent.setStringProperty("JMSXGroupID", "g");
            sent.setJMSType("order");
            sent.setJMSCorrelationID("c-1");
            sent.setJMSReplyTo(from.createTopic("answers.eu"));
            long before = System.currentTimeMillis();
            from.createProducer(to).send(sent, DeliveryMode.NON_PERSISTENT, 7, 3_600_000);
            Message got = next(consumer);
            for (Map.Entry<String, Object> entry : PROPERTIES.entrySet()) {
                assertEquals(entry.getValue(), got.getObjectProperty(entry.getKey()), entry.getKey());
            }
            assertEquals(List.of(sent.getJMSMessageID(), sent.getJMSTimestamp(), "order", "c-1", "g", 7),
                    List.of(got.getJMSMessageID(), got.getJMSTimestamp(), got.getJMSType(), got.getJMSCorrelationID(),
                            got.getStringProperty("JMSXGroupID"), got.getJMSPriority()));
            assertEquals(DeliveryMode.NON_PERSISTENT, got.getJMSDeliveryMode());
            assertEquals("answers.eu", ((Topic) got.getJMSReplyTo()).getTopicName());
            assertTrue(got.getJMSExpiration() >= before + 3_600_000);
        });
    }

    @Test
    void aNullTextAndAnUnpairedSurrogateSurviveBetweenSwiftMqClients() throws Exception {
        Queue queue = smqpQueue();
        Session session = smqpSession();
        MessageConsumer consumer = session.createConsumer(queue);
        for (String text : Arrays.asList(null, "a\ud83d")) {
            assertEquals(text, carry(session, queue, consumer, session.createTextMessage(text), TextMessage.class).getText());
        }
    }

    @Test
    void aGrpcClientGetsAMapAsJsonAndItsOwnMessageArrivesAsBytes() throws Exception {
        Queue queue = smqpQueue();
        String name = overAmqp(queue).getQueueName();
        Session session = smqpSession();
        MapMessage map = session.createMapMessage();
        map.setInt("items", 3);
        session.createProducer(queue).send(map);
        assertEquals("{\"items\":3}\n", router.run("sub", "--queue", name, "--count", "1"));
        router.run("pub", "--queue", name, "hi", "--property", "total=140");
        BytesMessage got = (BytesMessage) next(session.createConsumer(queue));
        assertEquals(List.of(2L, 140), List.of(got.getBodyLength(), got.getObjectProperty("total")));
    }

    @Test
    void eachClientAnswersTheOthersRequestOnItsTemporaryQueue() throws Exception {
        Queue swift = smqpQueue();
        Queue qpid = smqpQueue();
        serve(smqpSession(), swift);
        serve(session(), overAmqp(qpid));
        Session overAmqp = session();
        assertEquals("A", ask(overAmqp, overAmqp(swift), overAmqp.createTemporaryQueue(), "a"));
        Session overSmqp = smqpSession();
        assertEquals("B", ask(overSmqp, qpid, overSmqp.createTemporaryQueue(), "b"));
    }
}
