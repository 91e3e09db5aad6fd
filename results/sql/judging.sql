-- The rule that `compare` and `fleet` share. A change is a fraction of the earlier or normal value.

-- The loss that noise, or a launch's jitter, could explain. Between healthy runs that is 0.25 µs.
CREATE MACRO uncertainty(noise, by_time, time_us) AS
    greatest(3 * noise, if(by_time, 0.25 / time_us, 0));

-- 2: the loss is over the threshold and the uncertainty. 0: it is within the threshold, which uncertainty
-- may widen by half. 1: it lies between, and cannot be judged.
CREATE MACRO severity(loss, threshold, uncertainty) AS CASE
    WHEN loss > greatest(threshold, uncertainty) THEN 2 WHEN loss > 1.5 * threshold THEN 1 ELSE 0 END;

-- Names the factors of a rate that moved its way by at least half as much as the largest did.
CREATE MACRO named(moves, names) AS array_to_string(
    list_where(names, [coalesce(2 * move >= list_max(moves), false) FOR move IN moves]), ' and ');
CREATE MACRO cause(rate, work, clock, sms, sms_name := 'SMs used') AS if(clock IS NULL, 'time', named(
    [sign(rate - 1) * ln(factor) FOR factor IN
        [coalesce(work, rate / clock / coalesce(sms, 1)), sms, clock, rate / (work * clock * coalesce(sms, 1))]],
    ['work per cycle', sms_name, 'clock', 'idle time']));
