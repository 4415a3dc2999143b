import java.util.stream.IntStream;

/** Compiled code, threads, garbage, and null checks that the JVM leaves to SIGSEGV. */
public class Hot {
  static int length(String text) {
    try {
      return text.length();
    } catch (NullPointerException expected) {
      return -1;
    }
  }

  public static void main(String[] arguments) {
    IntStream numbers = IntStream.range(0, 2_000_000).parallel();
    System.out.println(numbers.mapToLong(n -> length(n % 50_000 == 49_999 ? null : "n" + n)).sum());
  }
}
