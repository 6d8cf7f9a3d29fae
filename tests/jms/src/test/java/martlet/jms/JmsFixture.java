package martlet.jms;

import java.util.Deque;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.Destination;
import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.jms.Topic;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.TestInstance;

/** Gives a class of tests one router, and closes what each test has opened. */
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
abstract class JmsFixture {
    /** With this option a consumer is sent a message only when it asks for one. */
    static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";
    static final Queue DEAD_LETTERS = new JmsQueue("routerdlq");

    private final AtomicInteger names = new AtomicInteger();
    private final Deque<AutoCloseable> opened = new ConcurrentLinkedDeque<>();
    Router router;

    @BeforeAll
    void startRouter() throws Exception {
        router = new Router("home");
        router.start();
    }

    @AfterAll
    void removeRouter() throws Exception {
        router.close();
    }

    @AfterEach
    void closeWhatWasOpened() throws Exception {
        while (!opened.isEmpty()) {
            try {
                opened.pop().close();
            } catch (JMSException lost) {
                // The test has killed this connection's router.
            }
        }
    }

    <T extends AutoCloseable> T closeLater(T resource) {
        opened.push(resource);
        return resource;
    }

    /** A name that no other test on this router has. */
    String unique(String prefix) {
        return prefix + names.incrementAndGet();
    }

    Queue queue() throws Exception {
        return queue(Map.of());
    }

    Queue queue(Map<String, Integer> limits) throws Exception {
        return router.createQueue(unique("queue"), limits);
    }

    Topic topic() {
        return new JmsTopic(unique("topic"));
    }

    /** The options are those of Qpid's connection URI. */
    ConnectionFactory factory(String... options) {
        return new JmsConnectionFactory(router.url() + (options.length == 0 ? "" : "?" + String.join("&", options)));
    }

    /** A connection that has been started. The client id may be null. */
    Connection connect(ConnectionFactory factory, String clientId) throws JMSException {
        Connection connection = closeLater(factory.createConnection());
        if (clientId != null) {
            connection.setClientID(clientId);
        }
        connection.start();
        return connection;
    }

    Connection connect(String... options) throws JMSException {
        return connect(factory(options), null);
    }

    Connection connectAs(String clientId) throws JMSException {
        return connect(factory(), clientId);
    }

    Connection connectTo(String url, String clientId) throws JMSException {
        return connect(new JmsConnectionFactory(url), clientId);
    }

    /** A session that acknowledges by itself, on a connection of its own. */
    Session session(String... options) throws JMSException {
        return connect(options).createSession();
    }

    Session sessionOn(Router other) throws JMSException {
        return connectTo(other.url(), null).createSession();
    }

    Session transacted(String... options) throws JMSException {
        return connect(options).createSession(Session.SESSION_TRANSACTED);
    }

    void publish(Destination destination, String... texts) throws JMSException {
        publish(destination, List.of(texts));
    }

    /** Sends from another connection, in one transaction so that many messages need one sync. */
    void publish(Destination destination, List<String> texts) throws JMSException {
        try (Connection connection = connect()) {
            Session session = connection.createSession(Session.SESSION_TRANSACTED);
            Messages.send(session, destination, texts);
            session.commit();
        }
    }

    /** Consumes all that waits in the queue. */
    List<String> remaining(Queue queue) throws JMSException {
        try (Connection connection = connect()) {
            return Messages.drain(connection.createSession().createConsumer(queue));
        }
    }
}
