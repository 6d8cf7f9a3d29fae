package martlet.jms;

import static java.nio.charset.StandardCharsets.UTF_8;
import static martlet.jms.Messages.browse;
import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static martlet.jms.Messages.text;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.util.List;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.Session;
import javax.jms.XAConnection;
import javax.jms.XAConnectionFactory;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import javax.transaction.xa.Xid;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;

/** XA branches, with the test as their transaction manager. */
class XaTest extends SmqpFixture {
    private record Branch(String name) implements Xid {
        @Override
        public int getFormatId() {
            return 1;
        }

        @Override
        public byte[] getGlobalTransactionId() {
            return name.getBytes(UTF_8);
        }

        @Override
        public byte[] getBranchQualifier() {
            return new byte[] {1};
        }
    }

    private XASession xaSession(Router at) throws Exception {
        XAConnectionFactory factory = SwiftMq.lookUp(at.smqpUrl(), "ConnectionFactory", XAConnectionFactory.class);
        XAConnection connection = closeLater(factory.createXAConnection());
        connection.start();
        return connection.createXASession();
    }

    /** Prepares a branch that takes a message from {@code in} and sends one to {@code out}. */
    private void prepareTransfer(Router at) throws Exception {
        send(sessionOn(at), new JmsQueue("in"), "order");
        XASession session = xaSession(at);
        Xid xid = new Branch(unique("transfer"));
        session.getXAResource().start(xid, XAResource.TMNOFLAGS);
        try (MessageConsumer consumer = session.createConsumer(session.createQueue("in"))) {
            send(session, session.createQueue("out"), text(next(consumer)));
        }
        session.getXAResource().end(xid, XAResource.TMSUCCESS);
        assertEquals(XAResource.XA_OK, session.getXAResource().prepare(xid));
    }

    private List<List<String>> inAndOut(Router at) throws Exception {
        Session session = sessionOn(at);
        return List.of(browse(session.createBrowser(new JmsQueue("in"))), browse(session.createBrowser(new JmsQueue("out"))));
    }

    private void recoverAndCommit(Router at) throws Exception {
        assertEquals(List.of(List.of(), List.of()), inAndOut(at));
        XAResource resource = xaSession(at).getXAResource();
        Xid[] inDoubt = resource.recover(XAResource.TMSTARTRSCAN);
        assertEquals(1, inDoubt.length);
        resource.commit(inDoubt[0], false);
        assertEquals(List.of(List.of(), List.of("order")), inAndOut(at));
        assertEquals(0, at.depth(new JmsQueue("in")));
        assertEquals(XAException.XAER_NOTA, assertThrows(XAException.class, () -> resource.commit(inDoubt[0], false)).errorCode);
    }

    private Router withQueues() throws Exception {
        return closeLater(new Router("xa")).withSwiftlets(SwiftMq.queues("in", "out")).start();
    }

    @Test
    void aPreparedBranchHoldsItsMessagesThroughAKillAndABackup() throws Exception {
        Router single = withQueues();
        prepareTransfer(single);
        single.kill();
        single.start();
        single.backUpAndRestore();
        recoverAndCommit(single);
    }

    @Test
    void aPreparedBranchHoldsItsMessagesThroughAChangeOfLeader() throws Exception {
        ReplicatedRouter group = closeLater(new ReplicatedRouter()).startWith(SwiftMq.queues("in", "out"));
        prepareTransfer(group.leader());
        group.crash(group.leader());
        recoverAndCommit(group.leader());
    }

    @Test
    void anAdministratorRollsABranchBackAndItsManagerIsToldSo() throws Exception {
        Router single = withQueues();
        prepareTransfer(single);
        JsonObject listed = JsonParser.parseString(single.administer("xa", "list", "--json")).getAsJsonArray().get(0).getAsJsonObject();
        assertEquals(List.of(1, 1), List.of(listed.get("sends").getAsInt(), listed.get("acknowledgements").getAsInt()));
        single.administer("xa", "rollback", listed.get("xid").getAsString());
        assertEquals(List.of(List.of("order"), List.of()), inAndOut(single));
        assertTrue(single.administer("xa", "list").contains("rolled back"));
        XAResource resource = xaSession(single).getXAResource();
        Xid xid = resource.recover(XAResource.TMSTARTRSCAN)[0];
        assertEquals(XAException.XA_HEURRB, assertThrows(XAException.class, () -> resource.commit(xid, false)).errorCode);
        resource.forget(xid);
        assertEquals("no branch is prepared\n", single.administer("xa", "list"));
    }

    @Test
    void aBranchThatARestartHasTakenIsRolledBackAndItsMessageIsShownAgain() throws Exception {
        Router single = withQueues();
        send(sessionOn(single), new JmsQueue("in"), "order");
        XAConnectionFactory factory = SwiftMq.lookUp(single.smqpUrl(), "Reconnecting", XAConnectionFactory.class);
        XAConnection connection = closeLater(factory.createXAConnection());
        connection.start();
        XASession session = connection.createXASession();
        XAResource resource = session.getXAResource();
        MessageConsumer consumer = session.createConsumer(session.createQueue("in"));
        MessageProducer producer = session.createProducer(session.createQueue("out"));
        Xid lost = new Branch("lost");
        resource.start(lost, XAResource.TMNOFLAGS);
        producer.send(session.createTextMessage(text(next(consumer))));
        single.kill();
        single.start();
        assertEquals(XAException.XA_RBROLLBACK,
                assertThrows(XAException.class, () -> resource.end(lost, XAResource.TMSUCCESS)).errorCode);
        resource.rollback(lost);
        Xid again = new Branch("again");
        resource.start(again, XAResource.TMNOFLAGS);
        producer.send(session.createTextMessage(text(next(consumer))));
        resource.end(again, XAResource.TMSUCCESS);
        resource.commit(again, true);
        assertEquals(List.of(List.of(), List.of("order")), inAndOut(single));
        assertEquals(0, single.depth(new JmsQueue("in")));
    }
}
