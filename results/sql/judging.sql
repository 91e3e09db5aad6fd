-- The rule that `compare` and `fleet` share. A change is a fraction of the earlier or normal value.

-- The loss that noise, or a launch's jitter, could explain. Between healthy runs that is 0.25 µs.
CREATE MACRO uncertainty(noise, by_time, time_us) AS
    greatest(3 * noise, if(by_time, 0.25 / time_us, 0));

-- 2: the loss is over the threshold and the uncertainty. 0: it is within the threshold, which uncertainty
-- may widen by half. 1: it lies between, and cannot be judged.
CREATE MACRO severity(loss, threshold, uncertainty) AS CASE
    WHEN loss > greatest(threshold, uncertainty) THEN 2 WHEN loss > 1.5 * threshold THEN 1 ELSE 0 END;

-- Names the factors of a rate that moved its way by at least half as much as the largest did.
CREATE MACRO named(work, sms, clock, idle, sms_name) AS concat_ws(' and ',
    if(2 * work >= greatest(work, sms, clock, idle), 'work per cycle', NULL),
    if(2 * sms >= greatest(work, sms, clock, idle), sms_name, NULL),
    if(2 * clock >= greatest(work, sms, clock, idle), 'clock', NULL),
    if(2 * idle >= greatest(work, sms, clock, idle), 'idle time', NULL));
CREATE MACRO move(rate, factor) AS sign(rate - 1) * ln(factor);
CREATE MACRO cause(rate, work, clock, sms, sms_name := 'SMs used') AS if(clock IS NULL, 'time', named(
    move(rate, coalesce(work, rate / clock / coalesce(sms, 1))), move(rate, sms), move(rate, clock),
    move(rate, rate / (work * clock * coalesce(sms, 1))), sms_name));
