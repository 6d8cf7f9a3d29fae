package martlet.jms;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.concurrent.Callable;
import java.util.concurrent.FutureTask;

/** Carries one connection to a router. Closing it cuts that off, as the death of the client would. */
final class Relay implements AutoCloseable {
    private final ServerSocket listener;
    private final Socket toRouter;
    private volatile boolean isMuted;
    private volatile String lastRequest;

    Relay(Router router) throws IOException {
        URI target = URI.create(router.url());
        listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
        toRouter = new Socket(target.getHost(), target.getPort());
        inBackground(() -> {
            try (Socket toClient = listener.accept()) {
                inBackground(() -> passRequests(toClient));
                return passAnswers(toClient);
            }
        });
    }

    private long passRequests(Socket toClient) throws IOException {
        byte[] buffer = new byte[8192];
        long passed = 0;
        for (int count; (count = toClient.getInputStream().read(buffer)) >= 0; passed += count) {
            if (lastRequest != null && new String(buffer, 0, count, ISO_8859_1).contains(lastRequest)) {
                close();
            }
            toRouter.getOutputStream().write(buffer, 0, count);
        }
        return passed;
    }

    private long passAnswers(Socket toClient) throws IOException {
        byte[] buffer = new byte[8192];
        long passed = 0;
        for (int count; (count = toRouter.getInputStream().read(buffer)) >= 0; ) {
            if (!isMuted) {
                toClient.getOutputStream().write(buffer, 0, count);
                passed += count;
            }
        }
        return passed;
    }

    /** From now on the router still hears the client, and the client hears nothing. */
    void mute() {
        isMuted = true;
    }

    /** Cuts the connection when the client sends these bytes, which are given as ISO 8859-1. */
    Relay cuttingAt(String request) {
        lastRequest = request;
        return this;
    }

    boolean isCut() {
        return toRouter.isClosed();
    }

    /** The work ends with an exception when its socket is closed, which is of no interest. */
    private static void inBackground(Callable<Long> work) {
        new Thread(new FutureTask<>(work)).start();
    }

    String url() {
        return "amqp://" + listener.getInetAddress().getHostAddress() + ":" + listener.getLocalPort();
    }

    @Override
    public void close() throws IOException {
        toRouter.close();
        listener.close();
    }
}
