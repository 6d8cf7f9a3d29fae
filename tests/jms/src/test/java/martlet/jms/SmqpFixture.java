package martlet.jms;

import java.util.Map;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.naming.NamingException;
import org.apache.qpid.jms.JmsQueue;

/** Adds connections of SwiftMQ's client to those of Qpid JMS. */
abstract class SmqpFixture extends JmsFixture {
    <T> T lookUp(String name, Class<T> type) throws NamingException {
        return SwiftMq.lookUp(router.smqpUrl(), name, type);
    }

    Queue smqpQueue(Map<String, Integer> limits) throws Exception {
        return lookUp(queue(limits).getQueueName(), Queue.class);
    }

    Queue smqpQueue() throws Exception {
        return smqpQueue(Map.of());
    }

    /** The same queue, for Qpid JMS and the admin API. */
    static Queue overAmqp(Queue queue) throws JMSException {
        return new JmsQueue(queue.getQueueName().split("@")[0]);
    }

    long depth(Queue queue) throws Exception {
        return router.depth(overAmqp(queue));
    }

    /** The client id may be null. */
    Connection connectOverSmqp(String clientId) throws Exception {
        return connect(lookUp("ConnectionFactory", ConnectionFactory.class), clientId);
    }

    static Session sessionOf(Connection connection, int mode) throws JMSException {
        return connection.createSession(mode == Session.SESSION_TRANSACTED, mode);
    }

    /** A session on a connection of its own. */
    Session smqpSession(int mode) throws Exception {
        return sessionOf(connectOverSmqp(null), mode);
    }

    Session smqpSession() throws Exception {
        return smqpSession(Session.AUTO_ACKNOWLEDGE);
    }
}
