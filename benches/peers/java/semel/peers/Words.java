package semel.peers;

import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** Splits a line as the example `word-count` does for ASCII, without a regular expression. */
public final class Words {
    private Words() {
    }

    /** The runs of letters and digits, in lower case. */
    public static List<String> of(String line) {
        String lower = line.toLowerCase(Locale.ROOT);
        List<String> words = new ArrayList<>();
        int start = 0;
        for (int end = 0; end <= lower.length(); end++) {
            if (end == lower.length() || !Character.isLetterOrDigit(lower.charAt(end))) {
                if (end > start) {
                    words.add(lower.substring(start, end));
                }
                start = end + 1;
            }
        }
        return words;
    }
}
