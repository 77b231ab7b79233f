# Draws resident memory over time as SVG. Each input file is a line on the plot, with rows of
# seconds and MiB; `titles` names the files, separated by commas.

FNR == 1 { lines++ }
{
    seconds[lines, FNR] = $1
    mebibytes[lines, FNR] = $2
    samples[lines] = FNR
    if ($1 > last) last = $1
    if ($2 > most) most = $2
}

# A round step that cuts the range into at most eight parts.
function step_for(range,    step) {
    for (step = 0.01; ; step *= 10) {
        if (range <= 8 * step) return step
        if (range <= 16 * step) return 2 * step
        if (range <= 40 * step) return 5 * step
    }
}

function x(second) { return 60 + 630 * second / last }
function y(value) { return 290 - 240 * value / top }

function label(left, down, anchor, colour, text) {
    printf "<text x='%.1f' y='%.1f' text-anchor='%s' fill='%s'>%s</text>\n", left, down, anchor, colour, text
}

END {
    split(titles, title, ",")
    split("#0072b2,#d55e00", colour, ",")
    if (last == 0) last = 1
    step = step_for(most)
    top = step * (int(most / step) + 1)
    print "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 720 340' font-family='sans-serif' font-size='13'>"
    print "<rect width='720' height='340' fill='white'/>"
    label(60, 28, "start", "#222", "Resident memory under a steady mixed load, in MiB")
    for (value = 0; value <= top; value += step) {
        printf "<path d='M60 %.1fH690' stroke='#ddd'/>\n", y(value)
        label(52, y(value) + 4, "end", "#555", value)
    }
    for (minute = 0; minute * 60 <= last; minute += step_for(last / 60))
        label(x(minute * 60), 308, "middle", "#555", minute)
    label(375, 329, "middle", "#555", "Minutes")
    for (line = 1; line <= lines; line++) {
        printf "<polyline fill='none' stroke='%s' stroke-width='1.5' points='", colour[line]
        for (sample = 1; sample <= samples[line]; sample++)
            printf "%.1f,%.1f ", x(seconds[line, sample]), y(mebibytes[line, sample])
        print "'/>"
        label(690 - 70 * (lines - line), 28, "end", colour[line], title[line])
    }
    print "</svg>"
}
