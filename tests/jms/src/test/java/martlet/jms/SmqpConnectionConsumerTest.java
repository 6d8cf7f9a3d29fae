package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Message;
import javax.jms.Queue;
import javax.jms.ServerSession;
import javax.jms.Session;
import org.junit.jupiter.api.Test;

/** The sessions that work for a connection consumer of SwiftMQ's client, as in an application server. */
class SmqpConnectionConsumerTest extends SmqpFixture {
    private static final List<Integer> MODES = List.of(Session.SESSION_TRANSACTED, Session.AUTO_ACKNOWLEDGE);

    /** Sends 0, 1 and 2 to a worker that fails once at 1. Returns the texts that it finishes. */
    private BlockingQueue<String> work(String factory, int mode, Queue queue) throws Exception {
        Connection connection = connect(lookUp(factory, ConnectionFactory.class), null);
        Session worker = sessionOf(connection, mode);
        BlockingQueue<String> done = new LinkedBlockingQueue<>();
        worker.setMessageListener(message -> {
            try {
                boolean fails = text(message).equals("1") && !message.getJMSRedelivered();
                if (fails && worker.getTransacted()) {
                    worker.rollback();
                } else if (fails) {
                    throw new IllegalStateException("the listener has failed");
                } else {
                    if (worker.getTransacted()) {
                        worker.commit();
                    }
                    done.add(text(message));
                }
            } catch (JMSException unexpected) {
                done.add(unexpected.toString());
            }
        });
        connection.createConnectionConsumer(queue, null, () -> new ServerSession() {
            @Override
            public Session getSession() {
                return worker;
            }

            @Override
            public void start() {
                worker.run();
            }
        }, 1);
        publish(overAmqp(queue), numbers(0, 3));
        return done;
    }

    @Test
    void aMessageComesAgainAfterARollbackOrAListenerThatThrows() throws Exception {
        for (int mode : MODES) {
            Queue queue = smqpQueue();
            assertEquals(Set.of("0", "1", "2"), Set.copyOf(Await.items(work("ShowingDuplicates", mode, queue), 3)));
            Await.until("the queue was empty", () -> depth(queue) == 0);
        }
    }

    @Test
    void aMessageThatTheClientHidesAsADuplicateBecomesADeadLetter() throws Exception {
        for (int mode : MODES) {
            Queue queue = smqpQueue();
            assertEquals(List.of("0", "2"), Await.items(work("ConnectionFactory", mode, queue), 2));
            Session session = smqpSession();
            String selector = "DeadLetterQueue = '" + overAmqp(queue).getQueueName() + "'";
            Message dead = next(session.createConsumer(session.createQueue("routerdlq"), selector));
            assertEquals(List.of("1", "hidden-by-client"), List.of(text(dead), dead.getStringProperty("DeadLetterReason")));
            Await.until("the queue was empty", () -> depth(queue) == 0);
        }
    }
}
