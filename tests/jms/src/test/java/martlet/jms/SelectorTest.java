package martlet.jms;

import static java.nio.charset.StandardCharsets.UTF_8;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Selectors, on the headers and properties that a JMS client sets and reads. */
class SelectorTest extends JmsFixture {
    /** The router is to judge each selector, not the client. */
    private static final String UNCHECKED = "jms.validateSelector=false";
    /** The client sets {@code JMSXUserID} itself, from its login. */
    private static final String AS_SHOP = "jms.populateJMSXUserID=true&jms.username=shop&jms.password=any";

    private static Message order(Session session) throws JMSException {
        Message order = session.createTextMessage("order");
        order.setJMSType("order");
        order.setJMSCorrelationID("cart-9");
        order.setBooleanProperty("paid", true);
        order.setByteProperty("floor", (byte) -2);
        order.setShortProperty("shop", (short) 512);
        order.setIntProperty("items", 9);
        order.setLongProperty("account", 1L << 40);
        order.setFloatProperty("weight", 0.75f);
        order.setDoubleProperty("total", 120.5);
        order.setStringProperty("note", "o'clock_50%");
        order.setStringProperty("coupon", null);
        order.setIntProperty("$größe", 44);
        order.setStringProperty("JMSXGroupID", "customer-4");
        order.setIntProperty("JMSXGroupSeq", -5);
        return order;
    }

    /** A queue applies a selector as it delivers, and a topic as it is published to. */
    private void assertSelects(List<String> expected, String selector) throws Exception {
        try (Connection connection = connect(UNCHECKED, AS_SHOP)) {
            Session session = connection.createSession();
            for (Destination destination : List.of(session.createTemporaryQueue(), topic())) {
                MessageConsumer consumer = session.createConsumer(destination, selector);
                session.createProducer(destination).send(order(session), DeliveryMode.PERSISTENT, 6, 0);
                assertEquals(expected, drain(consumer), destination.toString());
            }
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "JMSType = 'order' AND JMSCorrelationID = 'cart-9' AND JMSMessageID LIKE 'ID:%'",
        "JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 6",
        "JMSTimestamp > 0 AND JMSExpiration = 0",
        "JMSXGroupID = 'customer-4'",
        "JMSXGroupSeq = -5",
        "JMSXUserID = 'shop'",
        "JMSXDeliveryCount = 1",
        "paid AND paid <> FALSE AND NOT (floor > 0)",
        "floor = -2 AND shop = 0x200 AND items = 011 AND account = 1099511627776L",
        "weight = .75 AND total = 1.205E2 AND items = 9.",
        "items BETWEEN 9 AND 10 AND items NOT BETWEEN 1 AND 8",
        "items / 2 = 4 AND -items + 3 * 3 = 0",
        "note IN ('noon', 'o''clock_50%')",
        "note LIKE '_''clock!_%!%' ESCAPE '!' AND note NOT LIKE 'clock%'",
        "coupon IS NULL AND missing IS NULL AND note IS NOT NULL",
        "missing > 1 or $größe = 44",
    })
    void selects(String selector) throws Exception {
        assertSelects(List.of("order"), selector);
    }

    @ParameterizedTest
    @ValueSource(strings = {
        "JMSDeliveryMode = 'NON_PERSISTENT' OR JMSPriority > 6",
        "JMSXGroupID = 'customer-5' OR JMSXGroupSeq > 0 OR JMSXDeliveryCount > 1",
        "NOT (missing > 1) OR missing NOT IN ('x')",
        "items = '9' OR note = 9",
        "ITEMS = 9",
    })
    void doesNotSelect(String selector) throws Exception {
        assertSelects(List.of(), selector);
    }

    @ParameterizedTest
    @ValueSource(strings = {"DEFAULT", "UUID", "UUID_STRING", "PREFIXED_UUID_STRING"})
    void findsARequestAndItsReplyByTheIdThatTheClientShows(String idType) throws Exception {
        Queue queue = queue();
        Session session = session("jms.messageIDPolicy.messageIDType=" + idType);
        MessageProducer producer = session.createProducer(queue);
        Message request = session.createTextMessage("request");
        producer.send(session.createTextMessage("unrelated"));
        producer.send(request);
        Message reply = session.createTextMessage("reply");
        reply.setJMSCorrelationID(request.getJMSMessageID());
        producer.send(reply);

        String id = "'" + request.getJMSMessageID() + "'";
        assertEquals(List.of("reply"), drain(session.createConsumer(queue, "JMSCorrelationID = " + id)));
        assertEquals(List.of("request"), drain(session.createConsumer(queue, "JMSMessageID = " + id)));
    }

    @Test
    void findsABinaryCorrelationIdByTheStringThatTheClientShows() throws Exception {
        Queue queue = queue();
        Session session = session();
        for (byte[] id : List.of(new byte[] {(byte) 0xfe, 0}, "readable".getBytes(UTF_8))) {
            Message message = session.createTextMessage("found");
            message.setJMSCorrelationIDAsBytes(id);
            session.createProducer(queue).send(message);
            String selector = "JMSCorrelationID = '" + message.getJMSCorrelationID() + "'";
            assertEquals(List.of("found"), drain(session.createConsumer(queue, selector)));
        }
    }

    @Test
    void theDeliveryCountSendsAFailedMessageToAnotherConsumer() throws Exception {
        Queue queue = queue();
        MessageConsumer retries = session().createConsumer(queue, "JMSXDeliveryCount > 1");
        publish(queue, "difficult");
        assertEquals(List.of(), drain(retries));
        try (Session session = transacted()) {
            next(session.createConsumer(queue, "JMSXDeliveryCount = 1"));
            session.rollback();
        }
        assertEquals(2, deliveryCount(next(retries)));
    }

    @Test
    void whatIsNotSelectedStaysInOrder() throws Exception {
        Queue queue = queue();
        publish(queue, numbers(0, 5));
        assertEquals(List.of("0", "3"), drain(session().createConsumer(queue, "position / 3 * 3 = position")));
        assertEquals(List.of("1", "2", "4"), remaining(queue));
    }

    @Test
    void receiveNoWaitSearchesADeepQueueToItsEnd() throws Exception {
        Queue queue = queue();
        publish(queue, numbers(0, 10_000));
        publish(queue, numbers(0, 10_001));
        assertEquals(List.of("10000"), drain(session(NO_PREFETCH).createConsumer(queue, "position = 10000")));
    }

    @Test
    void aMalformedOneIsRefused() throws Exception {
        Queue queue = queue();
        JMSException refusal = assertThrows(JMSException.class, () -> session(UNCHECKED).createConsumer(queue, "items >"));
        assertTrue(refusal.getMessage().contains("bad selector"), refusal.getMessage());
    }
}
