package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonParser;
import java.util.List;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import org.junit.jupiter.api.Test;

/** A producer's delivery delay. */
class DeliveryDelayTest extends JmsFixture {
    private static final long SHORT_MS = 150;
    private static final long HOUR_MS = 3_600_000;

    private static MessageProducer delaying(Session session, Destination destination, long delay) throws JMSException {
        MessageProducer producer = session.createProducer(destination);
        producer.setDeliveryDelay(delay);
        return producer;
    }

    private static void assertComesAfterItsDelay(String expected, MessageConsumer consumer) throws JMSException {
        Message message = next(consumer);
        assertEquals(expected, text(message));
        assertEquals(message.getJMSTimestamp() + SHORT_MS, message.getJMSDeliveryTime());
        assertTrue(System.currentTimeMillis() >= message.getJMSDeliveryTime(), "it came early");
    }

    private int scheduledFor(Queue queue) throws Exception {
        String page = router.get("scheduled?queue=" + queue.getQueueName());
        return JsonParser.parseString(page).getAsJsonObject().getAsJsonArray("messages").size();
    }

    @Test
    void aMessageWaitsForItsTimeOnEveryKindOfDestination() throws Exception {
        Session session = session();
        for (Destination destination : List.of(queue(), topic(), session.createTemporaryQueue())) {
            MessageConsumer consumer = session.createConsumer(destination);
            delaying(session, destination, HOUR_MS).send(session.createTextMessage("in an hour"));
            delaying(session, destination, SHORT_MS).send(session.createTextMessage("soon"));
            assertComesAfterItsDelay("soon", consumer);
        }
    }

    @Test
    void anAnonymousProducerDelaysToo() throws Exception {
        Session session = session();
        MessageProducer producer = delaying(session, null, SHORT_MS);
        for (Destination destination : List.of(queue(), topic())) {
            MessageConsumer consumer = session.createConsumer(destination);
            producer.send(destination, session.createTextMessage("soon"));
            assertComesAfterItsDelay("soon", consumer);
        }
    }

    @Test
    void aTransactionSchedulesItsMessagesOnlyIfItCommits() throws Exception {
        Session session = transacted();
        Queue queue = queue();
        MessageProducer producer = delaying(session, queue, HOUR_MS);
        producer.send(session.createTextMessage("rolled back"));
        session.rollback();
        producer.send(session.createTextMessage("in an hour"));
        producer.setDeliveryDelay(SHORT_MS);
        producer.send(session.createTextMessage("soon"));
        assertEquals(0, scheduledFor(queue));
        session.commit();
        assertComesAfterItsDelay("soon", session().createConsumer(queue));
        assertEquals(1, scheduledFor(queue));
    }

    @Test
    void aReceivedMessageThatIsSentOnIsNotDelayedAgain() throws Exception {
        Session session = session();
        Queue first = queue();
        Queue second = queue();
        delaying(session, first, SHORT_MS).send(session.createTextMessage("soon"));
        session.createProducer(second).send(next(session.createConsumer(first)));
        assertEquals(1, router.depth(second));
    }

    @Test
    void aMessageThatWouldExpireFirstIsRefused() throws Exception {
        Session session = session();
        MessageProducer producer = delaying(session, queue(), HOUR_MS);
        producer.setTimeToLive(HOUR_MS / 2);
        JMSException refusal = assertThrows(JMSException.class, () -> producer.send(session.createMessage()));
        assertTrue(refusal.getMessage().contains("would expire before its delivery time"), refusal.getMessage());
    }
}
