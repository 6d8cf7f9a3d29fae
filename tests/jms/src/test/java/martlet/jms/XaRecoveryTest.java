package martlet.jms;

import static martlet.jms.Messages.numbers;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.BufferedReader;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import javax.jms.Session;
import org.apache.qpid.jms.JmsQueue;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/**
 * Narayana moves messages and adds rows in PostgreSQL, while the leader, the whole router and the
 * application are killed between prepare and commit. {@code -Dxa.kills=N} sets how often.
 */
class XaRecoveryTest extends SmqpFixture {
    private static final int KILLS = Integer.getInteger("xa.kills", 6);
    /** More than are moved before the last kill. */
    private static final int TRANSFERS = 12 * KILLS;

    private final Random random = new Random(Long.getLong("xa.seed", 1));
    private Process application;
    private BufferedReader said;

    private void startApplication(Router at, Postgres database, Path log) throws IOException {
        application = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1", "-cp", System.getProperty("java.class.path"), TransferApplication.class.getName(),
                at.smqpUrl(), database.url(), log.toString())
                .directory(log.toFile()).redirectError(ProcessBuilder.Redirect.appendTo(log.resolve("errors").toFile())).start();
        said = application.inputReader();
    }

    /** Waits until the application has a branch prepared at the router. Returns false if it has ended. */
    private boolean awaitPause() throws IOException {
        String line;
        do {
            line = said.readLine();
        } while (line != null && !line.equals(PausingResource.PREPARED));
        return line != null;
    }

    private void resume() throws IOException {
        application.getOutputStream().write('\n');
        application.getOutputStream().flush();
    }

    private static List<String> query(Postgres database, String sql) throws SQLException {
        try (java.sql.Connection connection = DriverManager.getConnection(database.url());
                Statement statement = connection.createStatement()) {
            List<String> values = new ArrayList<>();
            if (statement.execute(sql)) {
                for (ResultSet rows = statement.getResultSet(); rows.next(); ) {
                    values.add(rows.getString(1));
                }
            }
            return values;
        }
    }

    @Test
    @Timeout(1800)
    void theRowsAndTheMessagesAgreeExactlyAfterRecovery(@TempDir Path log) throws Exception {
        Postgres database = closeLater(new Postgres());
        query(database, "CREATE TABLE transfers (number text)");
        ReplicatedRouter group = closeLater(new ReplicatedRouter()).startWith(SwiftMq.queues("in", "out"));
        Session session = connectTo(group.url(), null).createSession(Session.SESSION_TRANSACTED);
        send(session, new JmsQueue("in"), numbers(0, TRANSFERS));
        session.commit();
        startApplication(group.leader(), database, log);
        closeLater(() -> application.destroyForcibly().waitFor());
        for (int kill = 0; kill < KILLS; kill++) {
            // Each transfer has two pauses, one before the decision is logged and one after.
            for (int pauses = 2 * random.nextInt(4) + kill / 3 % 2; ; pauses--) {
                assertTrue(awaitPause(), Files.readString(log.resolve("errors")));
                if (pauses == 0) {
                    break;
                }
                resume();
            }
            if (kill % 3 == 0) {
                application.destroyForcibly().waitFor();
                startApplication(group.leader(), database, log);
                continue;
            } else if (kill % 3 == 1) {
                group.crash(group.leader());
            } else {
                group.crashAll();
            }
            resume();
        }
        application.getOutputStream().write(new byte[4 * TRANSFERS]);
        application.getOutputStream().flush();
        Router leader = group.leader();
        Await.until("all were moved", () -> leader.depth(new JmsQueue("in")) == 0
                && leader.depth(new JmsQueue("out")) >= TRANSFERS
                && query(database, "SELECT gid FROM pg_prepared_xacts").isEmpty());
        List<String> moved = Messages.drain(sessionOn(leader).createConsumer(new JmsQueue("out")));
        moved.sort(Comparator.comparing(Integer::valueOf));
        assertEquals(numbers(0, TRANSFERS), moved);
        assertEquals(moved, query(database, "SELECT number FROM transfers ORDER BY number::int"));
        assertEquals("[]", leader.get("xa"));
    }
}
