package martlet.jms;

import static martlet.jms.Messages.listen;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.swiftmq.jms.ReconnectListener;
import com.swiftmq.jms.SwiftMQConnection;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import javax.jms.Connection;
import javax.jms.ConnectionFactory;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** SwiftMQ's client loses its connection in the middle of its work, and reconnects by itself. */
class SmqpReconnectTest extends SmqpFixture {
    private final BlockingQueue<String> reconnects = new LinkedBlockingQueue<>();
    private Router behindLine;
    private Line line;

    private Connection connectOverLine(String attributes, String factory, String clientId) throws Exception {
        behindLine = closeLater(new Router("cut")).withSwiftlets(SwiftMq.queues("in", "out"));
        line = closeLater(new Line(behindLine));
        behindLine.withSmqpListener(line.connectAddress() + " " + attributes).start();
        Connection connection = connect(SwiftMq.lookUp(behindLine.smqpUrl(), factory, ConnectionFactory.class), clientId);
        ReconnectListener listener = (host, port) -> reconnects.add(host);
        ((SwiftMQConnection) connection).addReconnectListener(listener);
        return connection;
    }

    private void interrupt(String how) throws Exception {
        if (how.equals("cut")) {
            line.cut();
        } else {
            behindLine.kill();
            behindLine.start();
        }
        Await.items(reconnects, 1);
    }

    private List<Long> depths() throws Exception {
        return List.of(behindLine.depth(new JmsQueue("in")), behindLine.depth(new JmsQueue("out")));
    }

    @ParameterizedTest
    @CsvSource({"cut, true", "cut, false", "kill, true", "kill, false"})
    void aTransactionThatHasLostItsReceivesStoresNoSends(String how, boolean sendsFirst) throws Exception {
        Session session = sessionOf(connectOverLine("", "Patient", null), Session.SESSION_TRANSACTED);
        send(sessionOn(behindLine), new JmsQueue("in"), "pay");
        MessageConsumer in = session.createConsumer(session.createQueue("in"));
        MessageProducer out = session.createProducer(session.createQueue("out"));
        assertEquals(List.of("pay"), next(in, 1));
        if (!sendsFirst) {
            interrupt(how);
        }
        out.send(session.createTextMessage("paid"));
        if (sendsFirst) {
            interrupt(how);
        }
        String cause = assertThrows(JMSException.class, session::commit).getMessage();
        assertTrue(cause.contains("the connection was lost during the transaction"), cause);
        assertEquals(List.of(1L, 0L), depths());
        session.rollback();
        assertEquals(List.of("pay"), next(in, 1));
        out.send(session.createTextMessage("paid"));
        session.commit();
        assertEquals(List.of(0L, 1L), depths());
    }

    @Test
    void aTransactionThatBeginsAfterTheReconnectCommits() throws Exception {
        Session session = sessionOf(connectOverLine("", "Patient", null), Session.SESSION_TRANSACTED);
        MessageConsumer in = session.createConsumer(session.createQueue("in"));
        MessageProducer out = session.createProducer(session.createQueue("out"));
        interrupt("cut");
        send(sessionOn(behindLine), new JmsQueue("in"), "pay");
        assertEquals(List.of("pay"), next(in, 1));
        out.send(session.createTextMessage("paid"));
        session.commit();
        assertEquals(List.of(0L, 1L), depths());
    }

    @Test
    void withoutTheRollbackTheSendsAreStoredAsInSwiftMq() throws Exception {
        Connection connection = connectOverLine("rollback-on-reconnect='false'", "Patient", null);
        Session session = sessionOf(connection, Session.SESSION_TRANSACTED);
        send(sessionOn(behindLine), new JmsQueue("in"), "pay");
        next(session.createConsumer(session.createQueue("in")));
        send(session, session.createQueue("out"), "paid");
        interrupt("cut");
        session.commit();
        assertEquals(List.of(1L, 1L), depths());
    }

    @Test
    void aSilentConnectionGivesUpItsClientIdBeforeTheClientGivesUp() throws Exception {
        // Five intervals of silence take longer than the client's ten attempts.
        Connection connection = connectOverLine("keepalive-interval='3000'", "Patient", "shop");
        Session session = sessionOf(connection, Session.AUTO_ACKNOWLEDGE);
        BlockingQueue<String> heard = listen(session.createDurableSubscriber(session.createTopic("prices"), "d"));
        line.cutAtTheClients();
        Await.items(reconnects, 1);
        Session sending = sessionOn(behindLine);
        send(sending, sending.createTopic("prices"), "after");
        assertEquals(List.of("after"), Await.items(heard, 1));
        assertTrue(behindLine.log().contains("is in use"), behindLine.log());
    }
}
