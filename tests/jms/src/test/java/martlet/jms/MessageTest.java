package martlet.jms;

import static java.nio.charset.StandardCharsets.UTF_8;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.time.Duration;
import java.util.Arrays;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import javax.jms.BytesMessage;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.MapMessage;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageEOFException;
import javax.jms.MessageProducer;
import javax.jms.ObjectMessage;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.StreamMessage;
import javax.jms.TextMessage;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.NullAndEmptySource;
import org.junit.jupiter.params.provider.ValueSource;

/** Bodies, headers and properties arrive as they were sent. */
class MessageTest extends JmsFixture {
    private static final int MIB = 1 << 20;
    /** The last character is half of a surrogate pair, which Java allows and Unicode does not. */
    private static final List<Object> VALUES = Arrays.asList(false, Byte.MIN_VALUE, (short) 1024, 1 << 30,
            Long.MAX_VALUE, 0.25f, Double.NaN, Double.NEGATIVE_INFINITY, "text", new byte[] {7, 0}, null,
            'ß', '\udc00');

    private Session session;
    private Queue queue;

    @BeforeEach
    void openSession() throws Exception {
        session = session();
        queue = queue();
    }

    private <T extends Message> T throughQueue(T message, Class<T> type) throws JMSException {
        try (MessageProducer producer = session.createProducer(queue);
                MessageConsumer consumer = session.createConsumer(queue)) {
            producer.send(message);
            return assertInstanceOf(type, next(consumer));
        }
    }

    private static byte[] randomBytes(int count) {
        byte[] bytes = new byte[count];
        new Random(count).nextBytes(bytes);
        return bytes;
    }

    @ParameterizedTest
    @NullAndEmptySource
    @ValueSource(strings = {"plain", "naïve\0日本語🐦"})
    void textIsUnchanged(String text) throws Exception {
        assertEquals(text, throughQueue(session.createTextMessage(text), TextMessage.class).getText());
    }

    @Test
    void anEmptyMessageKeepsItsType() throws Exception {
        assertFalse(throughQueue(session.createMessage(), Message.class) instanceof TextMessage);
        assertEquals(0, throughQueue(session.createBytesMessage(), BytesMessage.class).getBodyLength());
        assertFalse(throughQueue(session.createMapMessage(), MapMessage.class).getMapNames().hasMoreElements());
        assertNull(throughQueue(session.createObjectMessage(), ObjectMessage.class).getObject());
        StreamMessage stream = throughQueue(session.createStreamMessage(), StreamMessage.class);
        assertThrows(MessageEOFException.class, stream::readObject);
    }

    @Test
    void mapsAndStreamsKeepTheTypeOfEachValue() throws Exception {
        MapMessage map = session.createMapMessage();
        StreamMessage stream = session.createStreamMessage();
        for (int index = 0; index < VALUES.size(); index++) {
            map.setObject("key" + index, VALUES.get(index));
            stream.writeObject(VALUES.get(index));
        }
        map = throughQueue(map, MapMessage.class);
        stream = throughQueue(stream, StreamMessage.class);

        Object[] fromMap = new Object[VALUES.size()];
        Object[] fromStream = new Object[VALUES.size()];
        for (int index = 0; index < VALUES.size(); index++) {
            fromMap[index] = map.getObject("key" + index);
            fromStream[index] = stream.readObject();
        }
        assertArrayEquals(VALUES.toArray(), fromMap);
        assertArrayEquals(VALUES.toArray(), fromStream);
    }

    @ParameterizedTest(name = "as AMQP values: {0}")
    @ValueSource(booleans = {false, true})
    void anObjectArrivesInEitherEncoding(boolean asAmqpValues) throws Exception {
        HashMap<String, Object> order = new HashMap<>(Map.of("due", new Date(86_400_000), "items", 3));
        ObjectMessage message = session.createObjectMessage();
        message.setBooleanProperty("JMS_AMQP_TYPED_ENCODING", asAmqpValues);
        message.setObject(order);
        assertEquals(order, throughQueue(message, ObjectMessage.class).getObject());
    }

    @Test
    void headersAreThoseOfTheSend() throws Exception {
        Message sent = session.createMessage();
        sent.setJMSType("invoice");
        sent.setJMSCorrelationID("order-17");
        sent.setJMSReplyTo(queue());
        session.createProducer(queue).send(sent, DeliveryMode.NON_PERSISTENT, 8, Duration.ofHours(1).toMillis());

        Message received = next(session.createConsumer(queue));
        assertEquals(sent.getJMSMessageID(), received.getJMSMessageID());
        assertEquals(sent.getJMSTimestamp(), received.getJMSTimestamp());
        assertEquals(sent.getJMSExpiration(), received.getJMSExpiration());
        assertEquals(sent.getJMSDeliveryTime(), received.getJMSDeliveryTime());
        assertEquals(sent.getJMSReplyTo(), received.getJMSReplyTo());
        assertEquals("invoice", received.getJMSType());
        assertEquals("order-17", received.getJMSCorrelationID());
        assertEquals(queue, received.getJMSDestination());
        assertEquals(DeliveryMode.NON_PERSISTENT, received.getJMSDeliveryMode());
        assertEquals(8, received.getJMSPriority());
        assertFalse(received.getJMSRedelivered());
        assertEquals(1, deliveryCount(received));
    }

    @Test
    void headersThatWereLeftOutAreNotMadeUp() throws Exception {
        MessageProducer producer = session.createProducer(queue);
        producer.setDisableMessageID(true);
        producer.setDisableMessageTimestamp(true);
        producer.send(session.createMessage());

        Message received = next(session.createConsumer(queue));
        assertNull(received.getJMSMessageID());
        assertEquals(0, received.getJMSTimestamp());
        assertEquals(0, received.getJMSExpiration());
        assertEquals(Message.DEFAULT_PRIORITY, received.getJMSPriority());
        assertEquals(Message.DEFAULT_DELIVERY_MODE, received.getJMSDeliveryMode());
    }

    @Test
    void aBinaryCorrelationIdStaysBinary() throws Exception {
        Message message = session.createMessage();
        message.setJMSCorrelationIDAsBytes(randomBytes(24));
        assertArrayEquals(randomBytes(24), throughQueue(message, Message.class).getJMSCorrelationIDAsBytes());
    }

    @Test
    void propertiesKeepTheirTypes() throws Exception {
        Map<String, Object> properties = new HashMap<>(Map.of("flag", true, "tiny", (byte) 1, "small", (short) 1,
                "whole", 1, "wide", 1L, "single", 0.1f, "twice", 0.1, "empty", "", "huge", "y".repeat(70_000)));
        properties.put("nothing", null);
        properties.put("JMSXGroupID", "batch");
        properties.put("JMSXGroupSeq", 12);
        Message message = session.createMessage();
        for (Map.Entry<String, Object> property : properties.entrySet()) {
            message.setObjectProperty(property.getKey(), property.getValue());
        }

        Message received = throughQueue(message, Message.class);
        for (Map.Entry<String, Object> property : properties.entrySet()) {
            assertEquals(property.getValue(), received.getObjectProperty(property.getKey()), property.getKey());
        }
    }

    @Test
    void aReceivedMessageCanBeSentOn() throws Exception {
        TextMessage received = throughQueue(session.createTextMessage("again"), TextMessage.class);
        assertEquals("again", throughQueue(received, TextMessage.class).getText());
    }

    @Test
    void messagesPassBetweenJmsAndGrpc() throws Exception {
        router.run("pub", "--queue", queue.getQueueName(), "--property", "JMSXGroupID=batch", "from gRPC");
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            Message received = next(consumer);
            assertEquals("from gRPC", new String(received.getBody(byte[].class), UTF_8));
            assertEquals(queue, received.getJMSDestination());
            assertEquals("batch", received.getStringProperty("JMSXGroupID"));
        }
        send(session, queue, "from JMS");
        assertEquals("from JMS\n", router.run("sub", "--queue", queue.getQueueName(), "--count", "1"));
    }

    @Test
    void bytesJustUnderTheSizeLimitArrive() throws Exception {
        byte[] bytes = randomBytes(10 * MIB - 1024);
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(bytes);
        assertArrayEquals(bytes, throughQueue(message, BytesMessage.class).getBody(byte[].class));
    }

    @Test
    void theSizeLimitDoesNotCountAMapsTranslationToJson() throws Exception {
        byte[] bytes = randomBytes(5 * MIB);
        MapMessage message = session.createMapMessage();
        message.setBytes("scan", bytes);
        assertArrayEquals(bytes, throughQueue(message, MapMessage.class).getBytes("scan"));
    }

    @Test
    void aMessageOverTheSizeLimitIsRefusedAndTheSessionGoesOn() throws Exception {
        BytesMessage message = session.createBytesMessage();
        message.writeBytes(new byte[10 * MIB + 1]);
        assertThrows(JMSException.class, () -> session.createProducer(queue).send(message));
        send(session, queue, "small");
        assertEquals(List.of("small"), remaining(queue));
    }
}
