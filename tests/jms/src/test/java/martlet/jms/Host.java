package martlet.jms;

import java.io.IOException;
import java.net.BindException;
import java.net.InetAddress;
import java.net.ServerSocket;

/**
 * A loopback address that one router has to itself, so that its ports are free, also after a
 * restart. A socket on that address keeps other runs of these tests away from it.
 */
record Host(String address, ServerSocket reservation) implements AutoCloseable {
    private static final int RESERVATION_PORT = 24999;
    private static final int ADDRESSES = 250 * 250;
    /** Counts on, so that a client of an earlier test never finds a later test's router. */
    private static long next = ProcessHandle.current().pid() * 250;

    static synchronized Host reserve() throws IOException {
        for (int attempt = 1; ; attempt++) {
            long number = next++ % ADDRESSES;
            // The system tests in Rust stay below 127.251.
            String address = "127.251." + number / 250 + "." + (1 + number % 250);
            try {
                return new Host(address, new ServerSocket(RESERVATION_PORT, 1, InetAddress.getByName(address)));
            } catch (BindException taken) {
                if (attempt == 250) {
                    throw taken;
                }
            }
        }
    }

    @Override
    public void close() throws IOException {
        reservation.close();
    }
}
