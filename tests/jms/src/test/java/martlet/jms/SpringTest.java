package martlet.jms;

import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.listener;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.serve;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageListener;
import javax.jms.Queue;
import javax.jms.Topic;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.springframework.jms.connection.CachingConnectionFactory;
import org.springframework.jms.connection.JmsTransactionManager;
import org.springframework.jms.core.JmsTemplate;
import org.springframework.jms.listener.DefaultMessageListenerContainer;

/** Spring's template and listener containers. */
class SpringTest extends JmsFixture {
    private final BlockingQueue<String> heard = new LinkedBlockingQueue<>();

    /** Spring names a durable after its listener's class, and this one's name holds a {@code $}. */
    private final class NestedListener implements MessageListener {
        @Override
        public void onMessage(Message message) {
            listener(received -> heard.add(text(received))).onMessage(message);
        }
    }

    @BeforeEach
    void forgetWhatWasHeard() {
        heard.clear();
    }

    private DefaultMessageListenerContainer container(Destination source) {
        return Containers.of(factory(), source, message -> heard.add(text(message)));
    }

    private void assertHeardInAnyOrder(List<String> expected) throws InterruptedException {
        assertEquals(Set.copyOf(expected), Set.copyOf(Await.items(heard, expected.size())));
    }

    private static JmsTemplate template(ConnectionFactory factory) {
        JmsTemplate template = new JmsTemplate(factory);
        template.setReceiveTimeout(Await.PATIENCE.toMillis());
        return template;
    }

    @Test
    void aTemplateSendsBrowsesAndReceives() throws Exception {
        Queue queue = queue();
        JmsTemplate template = template(factory());
        template.convertAndSend(queue, "first");
        template.convertAndSend(queue, "second");
        assertEquals(List.of("first", "second"), template.browse(queue, (session, browser) -> browse(browser)));
        assertEquals("first", template.receiveAndConvert(queue));
        assertEquals("second", template.receiveAndConvert(queue));
    }

    @Test
    void aTemplateGetsRepliesOverACachedConnection() throws Exception {
        Queue service = queue();
        serve(session(), service);
        CachingConnectionFactory cache = new CachingConnectionFactory(factory());
        closeLater(cache::destroy);
        for (String number : numbers(0, 5)) {
            Message reply = template(cache).sendAndReceive(service, session -> session.createTextMessage("n" + number));
            assertEquals("N" + number, text(reply));
        }
    }

    @Test
    void concurrentTransactedListenersHandleEachMessageOnceDespiteFailures() throws Exception {
        Queue queue = queue();
        DefaultMessageListenerContainer container = Containers.of(factory(), queue, message -> {
            if (message.getIntProperty("position") % 9 == 0 && !message.getJMSRedelivered()) {
                throw new JMSException("the first attempt fails");
            }
            heard.add(text(message));
        });
        container.setSessionTransacted(true);
        container.setConcurrentConsumers(4);
        closeLater(Containers.start(container));
        publish(queue, numbers(0, 100));
        assertHeardInAnyOrder(numbers(0, 100));
        Await.until("all were committed", () -> router.depth(queue) == 0);
        assertEquals(List.of(), List.copyOf(heard));
    }

    @Test
    void aTransactionManagerThatReconnectsForEachMessageMakesNoDeadLetters() throws Exception {
        Queue queue = queue(Map.of("max_deliveries", 2));
        publish(queue, numbers(0, 12));
        DefaultMessageListenerContainer container = container(queue);
        container.setTransactionManager(new JmsTransactionManager(container.getConnectionFactory()));
        closeLater(Containers.start(container));
        assertHeardInAnyOrder(numbers(0, 12));
    }

    @Test
    void concurrentListenersShareADurable() throws Exception {
        Topic topic = topic();
        DefaultMessageListenerContainer container = container(topic);
        container.setSubscriptionDurable(true);
        container.setSubscriptionShared(true);
        container.setSubscriptionName(unique("workers"));
        container.setConcurrentConsumers(3);
        closeLater(Containers.start(container));
        Await.until("it had subscribed", container::isRegisteredWithDestination);
        publish(topic, numbers(0, 30));
        assertHeardInAnyOrder(numbers(0, 30));
    }

    @Test
    void aDurableWorksUnderTheNameThatSpringMakesForANestedClass() throws Exception {
        Topic topic = topic();
        DefaultMessageListenerContainer container = container(topic);
        container.setSubscriptionName(null);
        container.setMessageListener(new NestedListener());
        container.setSubscriptionDurable(true);
        container.setClientId(unique("client"));
        closeLater(Containers.start(container));
        assertEquals("martlet.jms.SpringTest$NestedListener", container.getSubscriptionName());
        Await.until("it had subscribed", container::isRegisteredWithDestination);
        publish(topic, "heard");
        assertHeardInAnyOrder(List.of("heard"));
    }
}
