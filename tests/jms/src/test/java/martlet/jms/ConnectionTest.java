package martlet.jms;

import static martlet.jms.Messages.ask;
import static martlet.jms.Messages.drain;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.serve;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.InvalidClientIDException;
import javax.jms.JMSException;
import javax.jms.JMSSecurityException;
import javax.jms.MessageConsumer;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import javax.naming.Context;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

/** Client ids, logging in, and the options of a connection. */
class ConnectionTest extends JmsFixture {
    private static final String ONE_USER = """
            <swiftlet name='sys$queuemanager'><queues><queue name='open'/><queue name='closed'/></queues></swiftlet>
            <swiftlet name='sys$authentication' authentication-enabled='true'>
              <users><user name='clerk' password='secret' group='clerks'/></users>
              <groups><group name='clerks'><queue-grants><queue-grant name='open'/></queue-grants></group></groups>
            </swiftlet>""";

    @Test
    void aClientIdIsForOneConnectionAndIsFreeAsSoonAsThatCloses() throws Exception {
        Connection holder = connectAs("sole");
        assertThrows(InvalidClientIDException.class, () -> connectAs("sole"));
        assertThrows(InvalidClientIDException.class, () -> connectAs("sole@" + router.name()));
        holder.close();
        for (int reuse = 0; reuse < 10; reuse++) {
            connectAs("sole").close();
        }
    }

    @Test
    void idsThatDifferInTheirHostAreTwoClients() throws Exception {
        Topic topic = topic();
        MessageConsumer subscriber = connectAs("shop@north").createSession().createConsumer(topic, null, true);
        send(connectAs("shop@south").createSession(), topic, "not local");
        assertEquals(List.of("not local"), drain(subscriber));
    }

    @Test
    void aUserNeedsItsPasswordAndAGrant() throws Exception {
        String url = closeLater(new Router("secured")).withSwiftlets(ONE_USER).start().url();
        assertThrows(JMSSecurityException.class, () -> connectTo(url, null));
        assertThrows(JMSSecurityException.class, () -> connect(new JmsConnectionFactory("clerk", "wrong", url), null));

        Connection connection = connect(new JmsConnectionFactory("clerk", "secret", url), null);
        Session session = connection.createSession();
        Queue closed = new JmsQueue("closed");
        assertThrows(JMSSecurityException.class, () -> session.createConsumer(closed));
        assertThrows(JMSSecurityException.class, () -> session.createProducer(closed));
        assertThrows(JMSSecurityException.class, () -> session.createProducer(null).send(closed, session.createMessage()));

        Queue open = new JmsQueue("open");
        serve(connection.createSession(), open);
        assertEquals("ALLOWED", ask(session, open, session.createTemporaryQueue(), "allowed"));
    }

    @Test
    void heartbeatsKeepAnIdleConnectionOpen() throws Exception {
        // The client gives up after three seconds without a frame, and this receive lasts longer.
        Queue queue = queue();
        MessageConsumer consumer = session("amqp.idleTimeout=3000").createConsumer(queue);
        assertNull(consumer.receive(4000));
        publish(queue, "still open");
        assertEquals("still open", text(next(consumer)));
    }

    @Test
    void aLongTextPassesInSmallFramesWithoutSasl() throws Exception {
        Queue queue = queue();
        Session session = session("amqp.maxFrameSize=512", "amqp.saslLayer=false");
        String text = String.join(" ", numbers(0, 30_000));
        send(session, queue, text);
        assertEquals(text, text(next(session.createConsumer(queue))));
    }

    @Test
    void theNameDirectoryGivesAFactoryAndQueuesThatWork() throws Exception {
        Queue queue = queue();
        Context directory = router.nameDirectory();
        Session session = connect((ConnectionFactory) directory.lookup("main"), null).createSession();
        send(session, (Queue) directory.lookup(queue.getQueueName()), "looked up");
        assertEquals(List.of("looked up"), remaining(queue));
    }

    @Test
    void theExceptionListenerHearsOfAShutdown() throws Exception {
        Router leaving = closeLater(new Router("leaving")).start();
        BlockingQueue<JMSException> errors = new LinkedBlockingQueue<>();
        connectTo(leaving.url(), null).setExceptionListener(errors::add);
        leaving.stop();
        String error = Await.items(errors, 1).get(0).getMessage();
        assertTrue(error.contains("amqp:connection:forced"), error);
    }
}
