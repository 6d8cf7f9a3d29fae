package martlet.jms;

import static martlet.jms.Messages.next;
import static martlet.jms.Messages.send;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.util.Base64;
import java.util.List;
import javax.jms.ConnectionFactory;
import javax.jms.JMSSecurityException;
import javax.jms.Queue;
import javax.jms.Session;
import javax.net.ssl.KeyManagerFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** SwiftMQ's client over TLS. */
class SmqpTlsTest extends SmqpFixture {
    private static final String PASSWORD = "password";

    /** A key with a certificate that it has signed itself, for the user {@code till}. */
    private static KeyStore newKey(Path file) throws Exception {
        Process keytool = new ProcessBuilder(Path.of(System.getProperty("java.home"), "bin", "keytool").toString(),
                "-genkeypair", "-keyalg", "RSA", "-alias", "till", "-dname", "CN=till",
                "-startdate", "-1d", "-keystore", file.toString(), "-storepass", PASSWORD).start();
        assertEquals(0, keytool.waitFor());
        return KeyStore.getInstance(file.toFile(), PASSWORD.toCharArray());
    }

    private static Path writePem(Path file, String label, byte[] content) throws Exception {
        return Files.writeString(file, "-----BEGIN %1$s-----%n%2$s%n-----END %1$s-----%n"
                .formatted(label, Base64.getMimeEncoder().encodeToString(content)));
    }

    /** SwiftMQ's client always takes the default context. */
    private static void useByDefault(KeyStore store) throws Exception {
        KeyManagerFactory keys = KeyManagerFactory.getInstance("PKIX");
        keys.init(store, PASSWORD.toCharArray());
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(store);
        SSLContext context = SSLContext.getInstance("TLS");
        context.init(keys.getKeyManagers(), trust.getTrustManagers(), null);
        SSLContext.setDefault(context);
    }

    @Test
    void theFactoryOfATlsListenerUsesTlsAndACertificateLogsItsUserIn(@TempDir Path folder) throws Exception {
        KeyStore store = newKey(folder.resolve("till.p12"));
        Path certificate = writePem(folder.resolve("till.pem"), "CERTIFICATE", store.getCertificate("till").getEncoded());
        Path key = writePem(folder.resolve("till.key"), "PRIVATE KEY", store.getKey("till", PASSWORD.toCharArray()).getEncoded());
        Router guarded = closeLater(new Router("guarded"))
                .withSmqpTls("<tls certificate='%1$s' key='%2$s' ca='%1$s'/>".formatted(certificate, key))
                .withSwiftlets(SwiftMq.queues("open", "closed") + """
                        <swiftlet name='sys$authentication' authentication-enabled='true'>
                          <groups><group name='tills'><queue-grants><queue-grant name='open'/></queue-grants></group></groups>
                          <users><user name='till' group='tills' password='unused'/></users>
                        </swiftlet>
                        """).start();
        useByDefault(store);
        String url = guarded.smqpUrl() + "/type=com.swiftmq.net.JSSESocketFactory";
        Session session = sessionOf(connect(SwiftMq.lookUp(url, "ConnectionFactory", ConnectionFactory.class), null),
                Session.AUTO_ACKNOWLEDGE);
        Queue open = session.createQueue("open");
        String text = "x".repeat(1 << 20);
        send(session, open, text);
        assertEquals(List.of(text), next(session.createConsumer(open), 1));
        assertThrows(JMSSecurityException.class, () -> session.createProducer(session.createQueue("closed")));
    }
}
