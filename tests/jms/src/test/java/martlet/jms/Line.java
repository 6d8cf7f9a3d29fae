package martlet.jms;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.FutureTask;

/** Carries any number of connections to a router's SMQP listener, and can cut those that are open. */
final class Line implements AutoCloseable {
    private final ServerSocket listener = new ServerSocket(0, 50, InetAddress.getLoopbackAddress());
    private final List<Socket> clientEnds = new CopyOnWriteArrayList<>();
    private final List<Socket> routerEnds = new CopyOnWriteArrayList<>();

    Line(Router router) throws IOException {
        URI target = URI.create(router.smqpUrl());
        inBackground(() -> {
            while (true) {
                Socket client = listener.accept();
                Socket toRouter;
                try {
                    toRouter = new Socket(target.getHost(), target.getPort());
                } catch (ConnectException routerIsDown) {
                    client.close();
                    continue;
                }
                clientEnds.add(client);
                routerEnds.add(toRouter);
                inBackground(() -> client.getInputStream().transferTo(toRouter.getOutputStream()));
                inBackground(() -> {
                    try (client) {
                        return toRouter.getInputStream().transferTo(client.getOutputStream());
                    }
                });
            }
        });
    }

    /** The work ends with an exception when its socket is closed, which is of no interest. */
    private static void inBackground(Callable<Long> work) {
        new Thread(new FutureTask<>(work)).start();
    }

    /** The attributes by which a listener sends its clients over this line. */
    String connectAddress() {
        return "connectaddress='%s' connectport='%d'"
                .formatted(listener.getInetAddress().getHostAddress(), listener.getLocalPort());
    }

    private static void closeAll(List<Socket> sockets) throws IOException {
        for (Socket socket : sockets) {
            socket.close();
        }
    }

    /** As a firewall that resets the clients' ends, and tells the router nothing. */
    void cutAtTheClients() throws IOException {
        closeAll(List.copyOf(clientEnds));
    }

    void cut() throws IOException {
        List<Socket> open = List.copyOf(routerEnds);
        cutAtTheClients();
        closeAll(open);
    }

    @Override
    public void close() throws IOException {
        listener.close();
        cut();
    }
}
