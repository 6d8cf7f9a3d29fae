package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.deliveryCount;
import static martlet.jms.Messages.listener;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import javax.jms.Connection;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.qpid.jms.JmsConnection;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.jms.core.JmsTemplate;

/** A failed delivery is charged to a message that the application saw, and to no other. */
class PrefetchTest extends JmsFixture {
    private static final int MAX_DELIVERIES = 3;
    private static final String DEFAULT_PREFETCH = "jms.prefetchPolicy.all=1000";

    private Queue queue;

    @BeforeEach
    void fillQueue() throws Exception {
        queue = queue(Map.of("max_deliveries", MAX_DELIVERIES));
        publish(queue, numbers(0, 20));
    }

    /** Waits until the consumer's prefetch holds all that the queue has, which a browser then misses. */
    private void awaitPrefetch() throws Exception {
        Session session = session();
        Await.until("everything was prefetched", () -> browse(session.createBrowser(queue)).isEmpty());
    }

    @Test
    void aMessageThatWasOnlyPrefetchedIsNotRedelivered() throws Exception {
        Session session = session();
        try (MessageConsumer consumer = session.createConsumer(queue)) {
            next(consumer);
            awaitPrefetch();
        }
        Message unseen = next(session.createConsumer(queue));
        assertEquals("1", text(unseen));
        assertFalse(unseen.getJMSRedelivered());
    }

    @Test
    void eachCloseWithoutAnAcknowledgementCountsOnce() throws Exception {
        for (int attempt = 1; attempt <= MAX_DELIVERIES; attempt++) {
            try (Connection connection = connect()) {
                Message message = next(connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
                assertEquals("0", text(message));
                assertEquals(attempt, deliveryCount(message));
            }
        }
        assertEquals(numbers(1, 20), remaining(queue));
    }

    @Test
    void aConsumerForEachMessageReceivesThemAll() throws Exception {
        Session session = session();
        for (String expected : numbers(0, 20)) {
            try (MessageConsumer consumer = session.createConsumer(queue)) {
                assertEquals(expected, text(next(consumer)));
            }
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {DEFAULT_PREFETCH, NO_PREFETCH})
    void jmsTemplateReceivesThemAll(String prefetch) throws Exception {
        JmsTemplate template = new JmsTemplate(factory(prefetch));
        template.setReceiveTimeout(Await.PATIENCE.toMillis());
        for (String expected : numbers(0, 20)) {
            assertEquals(expected, template.receiveAndConvert(queue));
        }
    }

    @ParameterizedTest
    @ValueSource(strings = {DEFAULT_PREFETCH, NO_PREFETCH})
    void restartingAListenerLosesNothing(String prefetch) throws Exception {
        List<String> handled = new CopyOnWriteArrayList<>();
        for (int restart = 0; restart <= MAX_DELIVERIES; restart++) {
            JmsConnection connection = (JmsConnection) connect(prefetch);
            int before = handled.size();
            connection.createSession().createConsumer(queue).setMessageListener(listener(message -> {
                handled.add(text(message));
                // It works on its first message until the close has begun.
                assertDoesNotThrow(() -> Await.until("the close began", () -> !connection.isStarted()));
            }));
            Await.until("the listener was busy", () -> handled.size() > before);
            connection.stop();
            connection.close();
        }
        handled.addAll(remaining(queue));
        assertEquals(numbers(0, 20), handled);
    }
}
