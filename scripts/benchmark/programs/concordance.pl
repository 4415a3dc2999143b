# Counts words and their endings: regular expressions, hashes and sorting.
use strict;
use warnings;

my (%words, %endings);
while (my $line = <>) {
    for my $word (split ' ', $line) {
        $words{$word}++;
        $endings{$1}++ if $word =~ /([aeiou][^aeiou]*)$/;
    }
}
for my $counts (\%words, \%endings) {
    my @ranked = sort { $counts->{$b} <=> $counts->{$a} or $a cmp $b } keys %$counts;
    print "$_ $counts->{$_}\n" for @ranked[0 .. 19];
}
