-- Inserts, an index, a join, grouping and a window function.
create table orders as
    with recursive numbers(n) as (select 1 union all select n + 1 from numbers limit 300000)
    select n as id, n * 7919 % 20011 as customer, n * n % 997 as amount, printf('item-%x', n % 4099) as item
    from numbers;
create index by_customer on orders(customer);
select item, count(*), sum(amount) from orders group by item order by 3 desc, 1 limit 5;
select count(*), sum(b.amount) from orders a join orders b on b.customer = a.id where a.item like '%a%';
select max(total) from (select sum(amount) over (partition by customer order by id) as total from orders);
