package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import javax.jms.DeliveryMode;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

/** What a JMS application sees of composite queues and of {@code persistence-mode}. */
class CompositeQueueTest extends JmsFixture {
    private static final Queue ORDERS = new JmsQueue("orders");

    @BeforeAll
    @Override
    void startRouter() throws Exception {
        router = new Router("home").withSwiftlets("""
                <swiftlet name='sys$queuemanager'>
                  <queues>
                    <queue name='plain'/>
                    <queue name='renamed' persistence-mode='persistent'/>
                    <queue name='large'/>
                    <queue name='small' max-messages='1'/>
                  </queues>
                  <composite-queues>
                    <composite-queue name='orders'>
                      <queue-bindings>
                        <queue-binding name='plain'/>
                        <queue-binding name='renamed' generate-new-message-id='true' change-destination='true'/>
                      </queue-bindings>
                      <topic-bindings><topic-binding name='news.orders'/></topic-bindings>
                    </composite-queue>
                    <composite-queue name='both'>
                      <queue-bindings><queue-binding name='large'/><queue-binding name='small'/></queue-bindings>
                    </composite-queue>
                  </composite-queues>
                </swiftlet>
                """);
        router.start();
    }

    @Test
    void eachCopyHasTheHeadersThatItsBindingAndItsQueueGiveIt() throws Exception {
        Session session = session();
        MessageConsumer subscriber = session.createConsumer(new JmsTopic("news"));
        Message sent = session.createTextMessage("kettle");
        sent.setStringProperty("shop", "north");
        sent.setJMSCorrelationID("basket");
        session.createProducer((Queue) router.nameDirectory().lookup("orders"))
                .send(sent, DeliveryMode.NON_PERSISTENT, 4, 0);

        Message plain = next(session.createConsumer(new JmsQueue("plain")));
        Message renamed = next(session.createConsumer(new JmsQueue("renamed"), "shop = 'north'"));
        Message published = next(subscriber);
        for (Message copy : List.of(plain, renamed, published)) {
            assertEquals(List.of("kettle", "north", "basket"),
                    List.of(text(copy), copy.getStringProperty("shop"), copy.getJMSCorrelationID()));
        }
        assertEquals(ORDERS, plain.getJMSDestination());
        assertEquals(new JmsQueue("renamed"), renamed.getJMSDestination());
        assertEquals(new JmsTopic("news.orders"), published.getJMSDestination());
        assertEquals(sent.getJMSMessageID(), plain.getJMSMessageID());
        assertEquals(sent.getJMSMessageID(), published.getJMSMessageID());
        assertNotEquals(sent.getJMSMessageID(), renamed.getJMSMessageID());
        assertEquals(DeliveryMode.NON_PERSISTENT, plain.getJMSDeliveryMode());
        assertEquals(DeliveryMode.PERSISTENT, renamed.getJMSDeliveryMode());
    }

    @Test
    void aFullTargetRefusesASendAndATransactionForAllTargets() throws Exception {
        Queue both = new JmsQueue("both");
        assertThrows(JMSException.class, () -> publish(both, "one", "too many"));
        Session session = session();
        send(session, both, "fits");
        assertThrows(JMSException.class, () -> send(session, both, "too many"));
        assertEquals(List.of("fits"), remaining(new JmsQueue("large")));
        assertEquals(List.of("fits"), remaining(new JmsQueue("small")));
    }

    @Test
    void aConsumerIsToldThatItHoldsNoMessages() throws Exception {
        Session session = session();
        JMSException refusal = assertThrows(JMSException.class, () -> session.createConsumer(ORDERS));
        assertTrue(refusal.getMessage().contains("is a composite queue"), refusal.getMessage());
    }
}
