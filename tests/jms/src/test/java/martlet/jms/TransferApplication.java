package martlet.jms;

import static martlet.jms.Messages.text;

import com.arjuna.ats.arjuna.common.arjPropertyManager;
import com.arjuna.ats.arjuna.common.recoveryPropertyManager;
import com.arjuna.ats.arjuna.recovery.RecoveryManager;
import com.arjuna.ats.internal.jta.recovery.arjunacore.XARecoveryModule;
import com.arjuna.ats.jta.common.jtaPropertyManager;
import com.arjuna.ats.jta.recovery.XAResourceRecoveryHelper;
import jakarta.transaction.RollbackException;
import jakarta.transaction.TransactionManager;
import java.sql.PreparedStatement;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import javax.jms.Message;
import javax.jms.MessageConsumer;
import javax.jms.MessageProducer;
import javax.jms.XAConnection;
import javax.jms.XAConnectionFactory;
import javax.jms.XASession;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;
import org.postgresql.xa.PGXADataSource;

/**
 * Moves messages from {@code in} to {@code out}, and adds a row for each, with Narayana as the
 * transaction manager. It first recovers what an earlier run has left.
 *
 * <p>Its arguments are the router's JNDI URL, the database's URL, and a folder for Narayana's log.
 */
final class TransferApplication {
    private TransferApplication() {}

    public static void main(String[] arguments) throws Exception {
        System.setProperty("ObjectStoreEnvironmentBean.objectStoreDir", arguments[2]);
        arjPropertyManager.getCoreEnvironmentBean().setNodeIdentifier("transfers");
        arjPropertyManager.getCoordinatorEnvironmentBean().setTransactionStatusManagerEnable(false);
        jtaPropertyManager.getJTAEnvironmentBean().setXaRecoveryNodes(List.of("transfers"));
        jtaPropertyManager.getJTAEnvironmentBean().setOrphanSafetyInterval(1);
        jtaPropertyManager.getJTAEnvironmentBean().setXaAssumeRecoveryComplete(true);
        recoveryPropertyManager.getRecoveryEnvironmentBean().setRecoveryBackoffPeriod(1);
        XAConnection jms = SwiftMq.lookUp(arguments[0], "Reconnecting", XAConnectionFactory.class).createXAConnection();
        jms.start();
        XASession session = jms.createXASession();
        PGXADataSource source = new PGXADataSource();
        source.setUrl(arguments[1]);
        javax.sql.XAConnection database = source.getXAConnection();
        recover(session.getXAResource(), database.getXAResource());
        transfer(session, database);
    }

    private static void recover(XAResource... resources) throws XAException {
        RecoveryManager manager = RecoveryManager.manager(RecoveryManager.DIRECT_MANAGEMENT);
        XARecoveryModule.getRegisteredXARecoveryModule().addXAResourceRecoveryHelper(new XAResourceRecoveryHelper() {
            @Override
            public boolean initialise(String parameters) {
                return true;
            }

            @Override
            public XAResource[] getXAResources() {
                return resources;
            }
        });
        for (XAResource resource : resources) {
            while (resource.recover(XAResource.TMSTARTRSCAN | XAResource.TMENDRSCAN).length > 0) {
                manager.scan();
            }
        }
    }

    private static void transfer(XASession session, javax.sql.XAConnection database) throws Exception {
        TransactionManager manager = com.arjuna.ats.jta.TransactionManager.transactionManager();
        MessageConsumer in = session.createConsumer(session.createQueue("in"));
        MessageProducer out = session.createProducer(session.createQueue("out"));
        PreparedStatement insert = database.getConnection().prepareStatement("INSERT INTO transfers VALUES (?)");
        XAResource router = new PausingResource(session.getXAResource());
        for (int round = 0; ; round++) {
            manager.begin();
            // The resource that is enlisted first is prepared and committed first.
            List<XAResource> resources = Arrays.asList(router, database.getXAResource());
            Collections.rotate(resources, round);
            for (XAResource resource : resources) {
                manager.getTransaction().enlistResource(resource);
            }
            Message message = in.receive(1000);
            if (message == null) {
                manager.rollback();
                continue;
            }
            insert.setString(1, text(message));
            insert.executeUpdate();
            out.send(session.createTextMessage(text(message)));
            try {
                manager.commit();
            } catch (RollbackException rolledBack) {
                // The message comes again.
            }
        }
    }
}
