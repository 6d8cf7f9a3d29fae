package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.InvalidDestinationException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.ResourceAllocationException;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Named queues and topics on one router. */
class DestinationTest extends JmsFixture {
    @Test
    void aQueueKeepsItsOrderBeyondOnePrefetch() throws Exception {
        Queue queue = queue();
        publish(queue, numbers(0, 2500));
        assertEquals(numbers(0, 2500), remaining(queue));
    }

    @Test
    void twoConsumersOfAQueueEachGetPartOfIt() throws Exception {
        Queue queue = queue();
        MessageConsumer first = session("jms.prefetchPolicy.all=10").createConsumer(queue);
        MessageConsumer second = session("jms.prefetchPolicy.all=10").createConsumer(queue);
        publish(queue, numbers(0, 50));

        List<String> received = new ArrayList<>(next(second, 1));
        received.addAll(next(first, 1));
        received.addAll(drain(first));
        received.addAll(drain(second));
        received.sort(Comparator.comparing(Integer::valueOf));
        assertEquals(numbers(0, 50), received);
    }

    @Test
    void orderHoldsWithinEachDeliveryMode() throws Exception {
        Queue queue = queue();
        Session session = session("jms.forceSyncSend=true");
        MessageProducer producer = session.createProducer(queue);
        for (String number : numbers(0, 3)) {
            producer.send(session.createTextMessage("kept" + number), DeliveryMode.PERSISTENT, 4, 0);
            producer.send(session.createTextMessage("fast" + number), DeliveryMode.NON_PERSISTENT, 4, 0);
        }
        Map<Boolean, List<String>> byMode =
                remaining(queue).stream().collect(Collectors.partitioningBy(text -> text.startsWith("kept")));
        assertEquals(List.of("kept0", "kept1", "kept2"), byMode.get(true));
        assertEquals(List.of("fast0", "fast1", "fast2"), byMode.get(false));
    }

    @Test
    void aQueueThatIsNotDefinedIsAnInvalidDestination() throws Exception {
        Session session = session();
        Queue missing = session.createQueue("missing");
        assertThrows(InvalidDestinationException.class, () -> session.createProducer(missing));
        assertThrows(InvalidDestinationException.class, () -> session.createConsumer(missing));
        assertThrows(InvalidDestinationException.class, () -> browse(session.createBrowser(missing)));
    }

    @Test
    void aQueueMayBeNamedWithItsOwnRouter() throws Exception {
        Session session = session();
        Queue qualified = session.createQueue(queue().getQueueName() + "@" + router.name());
        send(session, qualified, "here");
        assertEquals(List.of("here"), remaining(qualified));
    }

    @Test
    void aFullQueueRefusesTheSend() throws Exception {
        Queue queue = queue(Map.of("max_messages", 1));
        Session session = session();
        send(session, queue, "fits");
        assertThrows(ResourceAllocationException.class, () -> send(session, queue, "too many"));
        assertEquals(List.of("fits"), remaining(queue));
    }

    @Test
    void aQueueAndATopicOfOneNameAreApart() throws Exception {
        Queue queue = queue();
        Topic topic = new JmsTopic(queue.getQueueName());
        MessageConsumer subscriber = session().createConsumer(topic);
        publish(queue, "for the queue");
        publish(topic, "for the topic");
        assertEquals(List.of("for the topic"), drain(subscriber));
        assertEquals(List.of("for the queue"), remaining(queue));
    }

    @Test
    void eachSubscriberGetsWhatIsPublishedAfterItSubscribed() throws Exception {
        Topic topic = topic();
        publish(topic, "unheard");
        MessageConsumer early = session().createConsumer(topic);
        publish(topic, "first");
        MessageConsumer late = session().createConsumer(topic);
        publish(topic, "second");
        assertEquals(List.of("first", "second"), drain(early));
        assertEquals(List.of("second"), drain(late));
    }

    @ParameterizedTest
    @ValueSource(strings = {"sales/eu/paris", "two words", "urn:price-list", "größe", "Orders.New", "me@example"})
    void aTopicMayHaveAnUnusualName(String name) throws Exception {
        Topic topic = new JmsTopic(name);
        MessageConsumer subscriber = session().createConsumer(topic);
        publish(topic, "hello");
        assertEquals(topic, next(subscriber).getJMSDestination());
    }

    @Test
    void noLocalLeavesOutWhatItsOwnConnectionPublishes() throws Exception {
        Topic topic = topic();
        Connection connection = connect();
        MessageConsumer subscriber = connection.createSession().createConsumer(topic, null, true);
        send(connection.createSession(), topic, "mine");
        publish(topic, "theirs");
        assertEquals(List.of("theirs"), drain(subscriber));
    }
}
