package martlet.jms;

import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

/** Message groups, back-off, time-outs and consumer modes. */
class RetryTest extends JmsFixture {
    private Queue queueWith(String attribute, Object value) throws Exception {
        String name = unique("queue");
        router.post("queues", Map.of("name", name, attribute, value));
        return new JmsQueue(name);
    }

    /** The first letter of each text is its group. */
    private void publishInGroups(Destination destination, String... texts) throws JMSException {
        Session session = transacted();
        MessageProducer producer = session.createProducer(destination);
        for (String text : texts) {
            Message message = session.createTextMessage(text);
            message.setStringProperty("JMSXGroupID", text.substring(0, 1));
            producer.send(message);
        }
        session.commit();
    }

    private void assertNoGroupIsSplit(Destination destination, MessageConsumer first, MessageConsumer second)
            throws JMSException {
        publishInGroups(destination, "a1", "b1", "a2", "a3", "b2", "b3");
        Set<List<String>> expected = Set.of(List.of("a1", "a2", "a3"), List.of("b1", "b2", "b3"));
        Set<List<String>> found = new HashSet<>();
        for (List<String> texts : List.of(drain(first), drain(second))) {
            for (String group : List.of("a", "b")) {
                found.add(texts.stream().filter(text -> text.startsWith(group)).toList());
            }
        }
        found.remove(List.of());
        assertEquals(expected, found);
    }

    @Test
    void aGroupInAQueueStaysWithOneConsumer() throws Exception {
        Queue queue = queue();
        assertNoGroupIsSplit(queue, session().createConsumer(queue), session().createConsumer(queue));
    }

    @Test
    void aGroupInASharedSubscriptionStaysWithOneConsumer() throws Exception {
        Topic topic = topic();
        String name = unique("shared");
        assertNoGroupIsSplit(
                topic,
                session().createSharedDurableConsumer(topic, name),
                session().createSharedDurableConsumer(topic, name));
    }

    @Test
    void aGroupMovesOnInOrderWhenItsConsumerCloses() throws Exception {
        Queue queue = queue();
        MessageConsumer first = session().createConsumer(queue);
        publishInGroups(queue, "a1", "a2", "a3");
        assertEquals("a1", text(next(first)));
        MessageConsumer second = session().createConsumer(queue);
        publishInGroups(queue, "a4");
        assertEquals(List.of(), drain(second));
        first.close();
        assertEquals(List.of("a2", "a3", "a4"), next(second, 3));
    }

    @Test
    void afterARollbackOnlyOtherGroupsPassTheMessage() throws Exception {
        int delayMillis = 1500;
        Queue queue = queueWith("redelivery_delay_ms", delayMillis);
        publishInGroups(queue, "a1", "a2", "b1", "a3");
        Session session = transacted();
        MessageConsumer consumer = session.createConsumer(queue);
        assertEquals("a1", text(next(consumer)));
        long failedAt = System.currentTimeMillis();
        session.rollback();
        List<String> texts = next(consumer, 4);
        assertTrue(System.currentTimeMillis() - failedAt >= delayMillis, "it came early");
        assertEquals(List.of("a1", "a2", "a3"), texts.stream().filter(text -> text.startsWith("a")).toList());
        session.commit();
    }

    @Test
    void aMessageThatIsNotAcknowledgedInTimeGoesToAnotherConsumer() throws Exception {
        Queue queue = queueWith("ack_timeout_ms", 300);
        publish(queue, "job");
        next(connect(NO_PREFETCH).createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(queue));
        assertTrue(next(session().createConsumer(queue)).getJMSRedelivered());
    }

    @Test
    void anExclusiveQueueRefusesASecondConsumer() throws Exception {
        Queue queue = queueWith("consumer_mode", "exclusive");
        session().createConsumer(queue);
        Session second = session();
        JMSException refusal = assertThrows(JMSException.class, () -> second.createConsumer(queue));
        assertTrue(refusal.getMessage().contains("exclusive"), refusal.getMessage());
    }

    @Test
    void aStandbyTakesOverWithThePrefetchedMessages() throws Exception {
        Queue queue = queueWith("consumer_mode", "activestandby");
        MessageConsumer active = session().createConsumer(queue);
        MessageConsumer standby = session().createConsumer(queue);
        publish(queue, "1", "2", "3");
        assertEquals("1", text(next(active)));
        assertEquals(List.of(), drain(standby));
        active.close();
        assertEquals(List.of("2", "3"), next(standby, 2));
    }
}
