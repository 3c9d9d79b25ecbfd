import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.common.hash.Hashing;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;

/**
 * Checks ids against a filter of format "guava", as docs/applications.md describes, and asks for
 * the entries of those that pass. Usage: ProductFilter HOST PORT ID...
 */
public final class ProductFilter {
    private static final String FILTER = "bloom:guava";
    // What the bloom job reports for capacity = 1_000_000 and error_rate = 0.001.
    private static final long BITS = 14_377_600;
    private static final int HASHES = 10;
    private static final String LOOKUP = """
        for index = 2, #ARGV do
          if redis.call('GETBIT', KEYS[1], ARGV[index]) == 0 then
            return redis.call('STRLEN', KEYS[1]) < tonumber(ARGV[1]) and 1 or 0
          end
        end
        return 1""";

    private final Socket socket;
    private final BufferedReader replies;

    private ProductFilter(Socket socket) throws IOException {
        this.socket = socket;
        this.replies = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
    }

    /** A filter that is missing, or shorter than its full size, rejects nothing. */
    private boolean mayExist(String id) throws IOException {
        byte[] hash = Hashing.murmur3_128().hashString("product:" + id, UTF_8).asBytes();
        ByteBuffer words = ByteBuffer.wrap(hash).order(ByteOrder.LITTLE_ENDIAN);
        List<String> command = new ArrayList<>(List.of("EVAL", LOOKUP, "1", FILTER, Long.toString(BITS / 8)));
        for (int index = 0; index < HASHES; index++) {
            long combined = words.getLong(0) + index * words.getLong(8);
            command.add(Long.toString((combined & Long.MAX_VALUE) % BITS));
        }
        return call(command) == 1;
    }

    /** Sends a command that has an integer reply. An application would use Jedis or Lettuce. */
    private long call(List<String> command) throws IOException {
        StringBuilder request = new StringBuilder("*" + command.size() + "\r\n");
        for (String word : command) {
            request.append('$').append(word.getBytes(UTF_8).length).append("\r\n").append(word).append("\r\n");
        }
        socket.getOutputStream().write(request.toString().getBytes(UTF_8));
        String reply = replies.readLine();
        if (reply == null || !reply.startsWith(":")) {
            throw new IOException("Redis answered " + reply);
        }
        return Long.parseLong(reply.substring(1));
    }

    public static void main(String[] arguments) throws IOException {
        try (Socket socket = new Socket(arguments[0], Integer.parseInt(arguments[1]))) {
            ProductFilter products = new ProductFilter(socket);
            for (String id : List.of(arguments).subList(2, arguments.length)) {
                boolean passes = products.mayExist(id);
                if (passes) {
                    products.call(List.of("SADD", "cacheops:refresh:product_logical", id));
                }
                System.out.println(id + (passes ? ": requested" : ": no such product"));
            }
        }
    }
}
