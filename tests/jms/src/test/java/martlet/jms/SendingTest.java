package martlet.jms;

import static martlet.jms.Messages.listener;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.CompletionListener;
import javax.jms.Connection;
import javax.jms.DeliveryMode;
import javax.jms.Destination;
import javax.jms.InvalidDestinationException;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Queue;
import javax.jms.Session;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

/** Producers with no destination, and sends that do not wait. */
class SendingTest extends JmsFixture {
    /** Records each outcome: the text of a message that was accepted, or the exception. */
    private static final class Outcomes implements CompletionListener {
        final BlockingQueue<Object> seen = new LinkedBlockingQueue<>();

        @Override
        public void onCompletion(Message message) {
            listener(sent -> seen.add(text(sent))).onMessage(message);
        }

        @Override
        public void onException(Message message, Exception exception) {
            seen.add(exception);
        }
    }

    @Test
    void oneProducerReachesEveryKindOfDestination() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(null);
        assertThrows(InvalidDestinationException.class,
                () -> producer.send(new JmsQueue("missing"), session.createMessage()));
        for (Destination destination :
                List.of(queue(), topic(), session.createTemporaryQueue(), session.createTemporaryTopic())) {
            MessageConsumer consumer = session.createConsumer(destination);
            producer.send(destination, session.createMessage());
            assertEquals(destination, next(consumer).getJMSDestination());
        }
    }

    @Test
    void asynchronousSendsCompleteInOrderBeyondOneGrantOfCredit() throws Exception {
        Session session = session();
        MessageProducer producer = session.createProducer(queue());
        Outcomes outcomes = new Outcomes();
        for (String text : numbers(0, 4500)) {
            producer.send(session.createTextMessage(text), outcomes);
        }
        assertEquals(numbers(0, 4500), Await.items(outcomes.seen, 4500));
    }

    @Test
    void anAsynchronousSendIsToldOfItsRefusal() throws Exception {
        Session session = session();
        Outcomes outcomes = new Outcomes();
        session.createProducer(null).send(new JmsQueue("missing"), session.createTextMessage("lost"), outcomes);
        assertInstanceOf(JMSException.class, Await.items(outcomes.seen, 1).get(0));
    }

    @Test
    void nonPersistentMessagesSentJustBeforeACloseAllArrive() throws Exception {
        Queue queue = queue();
        try (Connection connection = connect()) {
            Session session = connection.createSession();
            MessageProducer producer = session.createProducer(queue);
            producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
            for (String text : numbers(0, 4500)) {
                producer.send(session.createTextMessage(text));
            }
        }
        assertEquals(numbers(0, 4500), next(session().createConsumer(queue), 4500));
    }
}
