package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import org.junit.jupiter.api.Test;

/** The ways to ask for a message, and which message is next. */
class ReceivingTest extends JmsFixture {
    /** Leaves it to the router alone to withhold an expired message. */
    private static final String NO_LOCAL_EXPIRY = "jms.localMessageExpiry=false";

    private static void awaitExpiry(Message message) throws Exception {
        // The router counts the time to live from the arrival, which is before the send returns.
        long lifetime = message.getJMSExpiration() - message.getJMSTimestamp();
        long end = System.currentTimeMillis() + lifetime;
        Await.until("the message expired", () -> System.currentTimeMillis() > end);
    }

    @Test
    void higherPrioritiesComeFirst() throws Exception {
        Queue queue = queue();
        Session session = session();
        MessageProducer producer = session.createProducer(queue);
        for (int priority : List.of(4, 0, 8, 5)) {
            producer.send(session.createTextMessage("p" + priority), DeliveryMode.PERSISTENT, priority, 0);
        }
        assertEquals(List.of("p8", "p5", "p4", "p0"), browse(session.createBrowser(queue)));
        assertEquals(List.of("p8", "p5", "p4", "p0"), remaining(queue));
    }

    @Test
    void anExpiredMessageIsNeitherBrowsedNorDelivered() throws Exception {
        Queue queue = queue();
        Session session = session(NO_LOCAL_EXPIRY);
        MessageProducer producer = session.createProducer(queue);
        Message brief = session.createTextMessage("brief");
        producer.send(brief, DeliveryMode.PERSISTENT, 4, 50);
        // More milliseconds than AMQP's header can hold.
        producer.send(session.createTextMessage("lasting"), DeliveryMode.PERSISTENT, 4, Duration.ofDays(400).toMillis());
        awaitExpiry(brief);
        assertEquals(List.of("lasting"), browse(session.createBrowser(queue)));
        assertEquals(List.of("lasting"), drain(session.createConsumer(queue)));
    }

    @Test
    void aMessageThatExpiresInThePrefetchLeavesItsQueue() throws Exception {
        Queue queue = queue();
        Session session = session();
        MessageConsumer consumer = session.createConsumer(queue);
        Message brief = session.createTextMessage("brief");
        session.createProducer(queue).send(brief, DeliveryMode.PERSISTENT, 4, 300);
        awaitExpiry(brief);
        assertEquals(List.of(), drain(consumer));
        Await.until("the queue was empty", () -> router.depth(queue) == 0);
    }

    @Test
    void receiveNoWaitFindsWhatHasJustBeenSent() throws Exception {
        Queue queue = queue();
        Session session = session();
        MessageConsumer consumer = session.createConsumer(queue);
        for (String text : numbers(0, 20)) {
            send(session, queue, text);
            assertEquals(List.of(text), drain(consumer));
        }
    }

    @Test
    void withNoPrefetchConsumersTakeOnlyWhatTheyAskFor() throws Exception {
        Queue queue = queue();
        MessageConsumer left = session(NO_PREFETCH).createConsumer(queue);
        MessageConsumer right = session(NO_PREFETCH).createConsumer(queue);
        assertNull(left.receive(20));
        assertNull(right.receiveNoWait());

        publish(queue, numbers(0, 20));
        List<String> received = new ArrayList<>();
        while (received.size() < 20) {
            received.add(text(next(left)));
            received.add(text(right.receiveNoWait()));
        }
        assertEquals(numbers(0, 20), received);
    }

    @Test
    void aListenerWithNoPrefetchGetsEverything() throws Exception {
        Queue queue = queue();
        BlockingQueue<String> heard = listen(session(NO_PREFETCH).createConsumer(queue));
        publish(queue, numbers(0, 30));
        assertEquals(numbers(0, 30), Await.items(heard, 30));
    }

    @Test
    void presettledMessagesAreGoneOnceDelivered() throws Exception {
        Queue queue = queue();
        Session session = session("jms.presettlePolicy.presettleAll=true");
        send(session, queue, numbers(0, 30));
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            assertEquals(numbers(0, 30), next(consumer, 30));
        }
        assertEquals(List.of(), remaining(queue));
    }

    @Test
    void aStoppedConnectionDeliversOnceItIsStarted() throws Exception {
        Queue queue = queue();
        Connection connection = connect();
        MessageConsumer consumer = connection.createSession().createConsumer(queue);
        connection.stop();
        publish(queue, "waiting");
        assertNull(consumer.receiveNoWait());
        connection.start();
        assertEquals("waiting", text(next(consumer)));
    }
}
